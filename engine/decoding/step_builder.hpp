#pragma once

#include <vector>

#include "engine/decoding/language_model.hpp"
#include "engine/decoding/step_ops.hpp"
#include "engine/graph/node.hpp"

namespace troupe::detail {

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
};

/// Adds the step to the model's graph. Throws `Errc::unsupported` if the model does anything with
/// its past but append to it, and attend to the result.
StepGraph build_step(const LanguageModel& model);

}  // namespace troupe::detail
