#pragma once

#include <Eigen/Core>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <unsupported/Eigen/SpecialFunctions>

#include "kernels/cpu/real/simd.hpp"

// Eigen's vectorised functions on `Vec`, corrected where they differ from the C library at extreme
// arguments and NaN.
namespace troupe::kernels::real {

using Block = Eigen::Array<Real, lanes, 1>;

template <class Function>
[[gnu::flatten]] inline Vec with_eigen(Vec x, Function function) {
  Block block;
  store(block.data(), x);
  const Block result = function(block);
  return load(result.data());
}

inline Vec keep_nan(Vec x, Vec result) { return is_nan(x) ? x : result; }

inline Vec abs(Vec x) {
  return with_eigen(x, [](const Block& b) { return b.abs(); });
}

#ifdef TROUPE_FMA
/// Computes `2^n * exp(r)`, where `x = n * log(2) + r`, with a minimax polynomial for `exp(r)`. It
/// is within 1e-7, and with AVX2 it is twice as fast as Eigen's. A denormal result becomes 0.
inline Vec exp(Vec x) {
  using Bits [[gnu::vector_size(vector_bytes)]] = std::uint32_t;
  // Adding `shifter` rounds to an integer, which it leaves in the lowest bits of the sum.
  const Vec shifter = splat(0x1.8p23F);
  const Vec shifted = multiply_add(x, splat(std::numbers::log2e_v<Real>), shifter);
  const Vec n = shifted - shifter;
  // One float does not hold log(2) precisely enough, so it is subtracted in two parts.
  const Vec r = multiply_add(n, splat(1.90465421e-09F),
                             multiply_add(n, splat(-std::numbers::ln2_v<float>), x));
  const auto then = [=](Vec sum, Real term) { return multiply_add(sum, r, splat(term)); };
  const Vec tail = then(then(splat(0.00138145988F), 0.00836871658F), 0.041668389F);
  const Vec power = then(then(then(then(tail, 0.166665211F), 0.49999994F), 1), 1);
  const Bits scaled = reinterpret_cast<Bits>(power) + (reinterpret_cast<Bits>(shifted) << 23);
  // The product is infinite above the range, and keeps NaN.
  const Vec result = x <= 88.7228317F ? reinterpret_cast<Vec>(scaled) : x * infinity;
  return x < -87.33654F ? Vec{} : result;
}
#else
inline Vec exp(Vec x) {
  // Eigen clamps its argument, so on its own it never reaches zero.
  constexpr Real underflow = sizeof(Real) == sizeof(float) ? -87.33654 : -708.3964;
  return x < underflow ? Vec{} : with_eigen(x, [](const Block& b) { return b.exp(); });
}
#endif

inline Vec log(Vec x) {
  return with_eigen(x, [](const Block& b) { return b.log(); });
}

inline Vec log1p(Vec x) {
  return with_eigen(x, [](const Block& b) { return b.log1p(); });
}

inline Vec expm1(Vec x) {
  return with_eigen(x, [](const Block& b) { return b.expm1(); });
}

inline Vec sin(Vec x) {
  return with_eigen(x, [](const Block& b) { return b.sin(); });
}

inline Vec cos(Vec x) {
  return with_eigen(x, [](const Block& b) { return b.cos(); });
}

#ifdef TROUPE_FMA
// `within` clamps `x` to `[-bound, bound]`. It keeps NaN, because x86's min and max instructions
// return their second operand when either operand is NaN, and NEON's return the NaN.
#if defined(TROUPE_NEON)
inline Vec within(Vec x, Vec bound) { return vmaxq_f32(-bound, vminq_f32(bound, x)); }
#elif defined(__AVX512F__)
inline Vec within(Vec x, Vec bound) { return _mm512_max_ps(-bound, _mm512_min_ps(bound, x)); }
#else
inline Vec within(Vec x, Vec bound) { return _mm256_max_ps(-bound, _mm256_min_ps(bound, x)); }
#endif

/// A minimax fit of tanh(x) / x by a ratio of quartics in x^2. It takes two thirds of the
/// instructions of Eigen's, and is within 4e-7.
inline Vec tanh(Vec x) {
  constexpr Real saturated = 8.07309914F;  // Where the fit first rounds to 1.
  x = within(x, splat(saturated));
  const Vec square = x * x;
  const auto quartic = [=](Real first, Real second, Real third, Real fourth) {
    const auto then = [=](Vec sum, Real term) { return multiply_add(sum, square, splat(term)); };
    return then(then(then(then(splat(fourth), third), second), first), 1);
  };
  return x * quartic(0.134032145F, 0.00352193881F, 2.10437629e-05F, 1.3962083e-08F) /
         quartic(0.467365384F, 0.025977226F, 0.000332875701F, 8.02389479e-07F);
}
#else
inline Vec tanh(Vec x) {
  return keep_nan(x, with_eigen(x, [](const Block& b) { return b.tanh(); }));
}
#endif

inline Vec erf(Vec x) {
  return keep_nan(x, with_eigen(x, [](const Block& b) { return b.erf(); }));
}

}  // namespace troupe::kernels::real
