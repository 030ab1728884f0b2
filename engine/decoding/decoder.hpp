#pragma once

#include <span>
#include <string>
#include <vector>

#include <troupe/decoding.hpp>
#include <troupe/signature.hpp>

#include "engine/decoding/step_builder.hpp"

namespace troupe::detail {

/// The output that goes with each input of a model's cache. It is empty if there is no cache.
std::map<std::string, std::string> cache_names(const std::vector<Port>& inputs,
                                               const std::vector<Port>& outputs,
                                               const DecoderNames& names);

/// The next tokens of one sequence, which a step computes.
struct StepPart {
  std::span<const Index> tokens;
  Index position = 0;  ///< Of the first of them.
  /// Has room for a whole number of tokens, of `Decoder::token_bytes` each. The step reads it up to
  /// `position`, and writes it from there.
  Tensor cache;
  /// Null if the prompt goes on after `tokens`. Otherwise the step chooses the next token.
  const SamplingOptions* sampling = nullptr;
  Index draw = 0;  ///< Which of the seed's random numbers that takes.
};

/// Turns a language model into a graph that computes the next tokens of several sequences. It is
/// immutable, so it may be used from any thread.
class Decoder {
 public:
  /// Adds to the model's graph. Throws as `Generator`'s constructor does.
  Decoder(const Signature& model, DecoderNames names);

  const DecoderNames& names() const { return names_; }
  Index token_bytes() const { return step_.token_bytes; }
  Index vocabulary_size() const { return step_.logits.shape()[1]; }
  /// How many positions the model has a table for, or 0.
  Index position_limit() const { return position_limit_; }
  /// If it is not empty, it says why a step must have just one token.
  const std::string& obstacle() const { return step_.obstacle; }

  /// The feeds hold the caches. Masks are padded to a round width of at most `widest`, so that many
  /// steps in a row have the same shapes.
  Feeds feeds(std::span<const StepPart> parts, Index widest) const;
  /// An i64 vector that starts with a token for each part that has `sampling`. The token is -1 if
  /// the logits are NaN.
  const Value& next_tokens() const { return next_tokens_; }

 private:
  DecoderNames names_;
  StepGraph step_;
  Value wanted_;
  Value choices_;
  Value next_tokens_;
  Index position_limit_;
};

}  // namespace troupe::detail
