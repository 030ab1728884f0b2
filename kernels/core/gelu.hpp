#pragma once

#include <numbers>

// The constants of GELU, which the CPU kernels, the GPU kernels and the graph's ops share.
namespace troupe::kernels {

/// GELU is `x * (1 + erf(gelu_erf_scale * x)) / 2`.
inline constexpr double gelu_erf_scale = std::numbers::sqrt2 / 2;
/// The density of the standard normal distribution at 0.
inline constexpr double normal_peak = gelu_erf_scale * std::numbers::inv_sqrtpi;

/// The tanh form of GELU is `x * sigmoid(gelu_linear * x + gelu_cubic * x^3)`. It is computed with
/// the sigmoid, which equals `(1 + tanh(u / 2)) / 2`, because that saturates to exactly 0 and 1.
inline constexpr double gelu_linear = 4 * normal_peak;
inline constexpr double gelu_cubic = 0.044715 * gelu_linear;

}  // namespace troupe::kernels
