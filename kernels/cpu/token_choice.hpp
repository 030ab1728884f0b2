#pragma once

#include <span>

#include "kernels/core/arithmetic.hpp"

namespace troupe::kernels {

/// How a token is chosen. The first three are as in `SamplingOptions`. All are f64, so that a list
/// of these is a matrix.
struct TokenChoice {
  double temperature = 0;
  double top_k = 0;
  double top_p = 1;
  double uniform = 0;  ///< A random number from `[0, 1)`.
};

constexpr Index choice_scratch_bytes(Index vocabulary) { return 12 * vocabulary; }

/// The position of the chosen logit, or -1 if one is NaN or all are minus infinity. Of equal
/// logits, the first counts as the likelier. There must be from 1 to 2^31 of them.
Index choose_token(const Arithmetic& f32_kernels, std::span<const float> logits,
                   const TokenChoice& choice, void* scratch);

}  // namespace troupe::kernels
