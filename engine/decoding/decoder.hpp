#pragma once

#include <span>
#include <string>
#include <vector>

#include "engine/decoding/step_builder.hpp"

namespace troupe::detail {

/// What a sequence keeps from one step to the next.
using Cache = std::vector<Tensor>;

/// The next tokens of one sequence, which a step computes.
struct StepPart {
  std::span<const Index> tokens;
  Index position = 0;  ///< Of the first of them.
  std::span<const Tensor> cache;
  /// Null if the prompt goes on after `tokens`. Otherwise the step chooses the next token.
  const SamplingOptions* sampling = nullptr;
  Index draw = 0;  ///< Which of the seed's random numbers that takes.

  kernels::TokenChoice choice() const;
};

/// Says what to run in a language model's graph for a step of some sequences. It is immutable, so
/// it may be used from any thread.
class Decoder {
 public:
  struct Facts {
    Index vocabulary_size = 0;
    Index token_bytes = 0;     ///< What a cache takes for each token. It is at least 1.
    Index position_limit = 0;  ///< How many positions the model has a table for, or 0.
    /// If it is not empty, it says why a step must have just one part, which is a whole prompt or
    /// one later token.
    std::string obstacle{};
  };

  explicit Decoder(Facts known) : facts(std::move(known)) {}
  virtual ~Decoder() = default;

  /// For a new sequence of up to `capacity` tokens.
  virtual Cache new_cache(Index capacity, Ledger* ledger) const = 0;
  /// The feeds hold the caches. A step that fails leaves them valid up to each part's `position`.
  /// Masks may be padded to a round width of at most `widest`, so that many steps in a row have the
  /// same shapes.
  virtual Feeds feeds(std::span<const StepPart> parts, Index widest) const = 0;
  /// The first is an i64 vector that starts with a token for each part that has `sampling`. That
  /// token is -1 if the logits are NaN. Any others replace the cache of the step's only part.
  virtual std::span<const Value> fetches() const = 0;

  const Facts facts;
};

/// Adds to the model's graph. Throws as `Generator`'s constructor does.
std::shared_ptr<const Decoder> make_decoder(const Signature& signature, const DecoderNames& names);

// The two kinds, of which `make_decoder` tries the first.

/// Throws as `logits_of_rows` does.
std::shared_ptr<const Decoder> batched_decoder(const LanguageModel& model, StepGraph step,
                                               Index position_limit);
std::shared_ptr<const Decoder> plain_decoder(const LanguageModel& model, Index position_limit,
                                             std::string obstacle);

}  // namespace troupe::detail
