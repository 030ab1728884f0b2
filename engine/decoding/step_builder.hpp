#pragma once

#include <vector>

#include "engine/decoding/step_ops.hpp"
#include "engine/graph/node.hpp"

namespace troupe::detail {

/// The values of a language model that a decoder deals with. `mask` and `positions` may be null.
struct LanguageModel {
  struct CachePair {
    std::string name;
    Value past;
    Value present;
  };

  Value tokens;
  Value mask;
  Value positions;
  Value logits;
  std::vector<CachePair> cache;
};

/// A copy of a language model that computes one token in each row, and keeps its keys and values in
/// the sequences' own caches.
///
/// The model sees a batch of sequences that each add one token to a past that is padded on the
/// left, which is the form in which it expects sequences of different lengths. So its own ops still
/// work out the mask, with any window or bias. The past is never made, and only has a shape.
struct StepGraph {
  Value tokens;     ///< `i64[rows]`.
  Value positions;  ///< `i64[rows]`.
  Value caches;     ///< A `RowCache` for each row.
  Value width;      ///< A vector whose length is that of the padded sequences. It is not read.
  Value logits;     ///< `f32[rows, vocabulary]`.
  std::vector<Value> masks{};  ///< Those of the attention ops.
  Value last_attention{};
  Index token_bytes = 0;  ///< What a cache takes for each token.
  /// If it is not empty, it says why a step must have just one row, with no padding.
  std::string obstacle{};
};

/// Adds the step to the model's graph. If anything but attention reads a cache, the step makes a
/// copy of the caches for it, and has an obstacle. Throws `Errc::unsupported` if the model does
/// anything with its past but append to it.
StepGraph build_step(const LanguageModel& model);

/// An input with no name, in the graph of `beside`.
Value step_input(const Value& beside, const TensorType& type);

}  // namespace troupe::detail
