#pragma once

#include <cmath>
#include <concepts>
#include <cstring>
#include <limits>

#ifdef __AVX2__
#include <immintrin.h>
#elif defined(TROUPE_NEON)  // The build defines it for f32 on aarch64.
#include <arm_neon.h>
#endif

#if defined(__AVX2__) || defined(TROUPE_NEON)
#define TROUPE_FMA  // Multiply-adds are fused.
#endif

#include "kernels/core/arithmetic.hpp"

// Everything in this folder is compiled once for f64, and once for f32 on each instruction set. No
// file here may have a static initialiser, because that would run at start-up even on a CPU that
// lacks the instructions.
namespace troupe::kernels::real {

using Real = TROUPE_REAL;
#ifdef TROUPE_FMA
static_assert(std::same_as<Real, float>, "The code for AVX and NEON takes only f32.");
inline constexpr bool has_fma = true;
#else
inline constexpr bool has_fma = false;
#endif

#if defined(__AVX512F__) || defined(TROUPE_NEON)
inline constexpr int vector_registers = 32;
#else
inline constexpr int vector_registers = 16;
#endif

#if defined(__AVX512F__)
inline constexpr Index vector_bytes = 64;
#elif defined(__AVX2__)
inline constexpr Index vector_bytes = 32;
#else
inline constexpr Index vector_bytes = 16;
#endif

using Vec [[gnu::vector_size(vector_bytes)]] = Real;
using Mask = decltype(Vec{} < Vec{});
inline constexpr Index lanes = vector_bytes / Index{sizeof(Real)};
inline constexpr Real infinity = std::numeric_limits<Real>::infinity();

inline const Real* reals(const void* data) { return static_cast<const Real*>(data); }
inline Real* reals(void* data) { return static_cast<Real*>(data); }

inline Vec splat(Real value) { return value - Vec{}; }

inline Vec load(const Real* from) {
  Vec value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

inline void store(Real* to, Vec value) { std::memcpy(to, &value, sizeof value); }

/// True in the first `count` lanes.
inline Mask first_lanes(Index count) {
  Vec numbers{};
  for (Index i = 0; i < lanes; ++i) numbers[i] = static_cast<Real>(i);
  return numbers < static_cast<Real>(count);
}

#ifndef TROUPE_FMA
// Inlined, these loops would make up most of the kernels' code.
[[gnu::noinline]] inline Vec load_singly(const Real* from, Index count) {
  Vec value{};
  for (Index i = 0; i < count; ++i) value[i] = from[i];
  return value;
}

[[gnu::noinline]] inline void store_singly(Real* to, Vec value, Index count) {
  for (Index i = 0; i < count; ++i) to[i] = value[i];
}
#endif

/// Loads up to `count` elements and touches no memory past them. Other lanes are zero.
inline Vec load(const Real* from, Index count) {
  if (count >= lanes) return load(from);
#if defined(__AVX512F__)
  return _mm512_maskz_loadu_ps(static_cast<__mmask16>((1U << count) - 1), from);
#elif defined(__AVX2__)
  return _mm256_maskload_ps(from, reinterpret_cast<__m256i>(first_lanes(count)));
#elif defined(TROUPE_NEON)
  return Vec{count > 0 ? from[0] : 0, count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0};
#else
  if constexpr (lanes == 2) return Vec{count > 0 ? from[0] : 0};
  return load_singly(from, count);
#endif
}

inline void store(Real* to, Vec value, Index count) {
  if (count >= lanes) {
    store(to, value);
    return;
  }
#if defined(__AVX512F__)
  _mm512_mask_storeu_ps(to, static_cast<__mmask16>((1U << count) - 1), value);
#elif defined(__AVX2__)
  _mm256_maskstore_ps(to, reinterpret_cast<__m256i>(first_lanes(count)), value);
#elif defined(TROUPE_NEON)
  if (count > 0) to[0] = value[0];
  if (count > 1) to[1] = value[1];
  if (count > 2) to[2] = value[2];
#else
  if constexpr (lanes > 2) return store_singly(to, value, count);
  if (count > 0) to[0] = value[0];
#endif
}

/// Calls `body(offset, count)` over `[0, size)`. `count` is the constant `lanes` in all but the
/// last call, so the tail runs the same vector arithmetic as the rest and gives the same bits.
template <class Body>
[[gnu::always_inline]] inline void for_each_vector(Index size, Body body) {
  Index at = 0;
  for (; at + lanes <= size; at += lanes) body(at, lanes);
  if (at < size) body(at, size - at);
}

// NOLINTBEGIN(misc-redundant-expression): only NaN differs from itself.
inline Mask is_nan(Vec x) { return x != x; }
// NOLINTEND(misc-redundant-expression)

// A NaN in either operand gives NaN.
inline Vec maximum(Vec a, Vec b) { return is_nan(a) ? a : (a > b ? a : b); }
inline Vec minimum(Vec a, Vec b) { return is_nan(a) ? a : (a < b ? a : b); }
/// Quicker than `maximum`, but it ignores a NaN in `b`. In a softmax, that shows in the sum anyway.
inline Vec larger(Vec a, Vec b) { return b > a ? b : a; }
inline Vec relu(Vec x) { return x < 0 ? Vec{} : x; }
inline Vec relu_gate(Vec x, Vec gate) { return gate > 0 ? x : Vec{}; }
inline Vec tanh_gate(Vec x, Vec gate) { return x * (1 - (gate * gate)); }
inline Vec add(Vec a, Vec b) { return a + b; }

/// `a * b + c`, fused where the CPU can. The intrinsic is explicit, so that the compiler cannot
/// fuse in some tiles and not in others, which would round differently.
inline Vec multiply_add(Vec a, Vec b, Vec c) {
#if defined(__AVX512F__)
  return _mm512_fmadd_ps(a, b, c);
#elif defined(__AVX2__)
  return _mm256_fmadd_ps(a, b, c);
#elif defined(TROUPE_NEON)
  return vfmaq_f32(c, a, b);
#else
  return (a * b) + c;
#endif
}

/// `sum += a * b`, rounded as `multiply_add` does. It is assembly because, in a long unrolled loop,
/// compilers reorder the intrinsics and move the sums between registers and the stack.
[[gnu::always_inline]] inline void accumulate(Vec& sum, Vec a, Vec b) {
#ifdef __AVX2__
  Vec held = sum;
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(held) : "v"(a), "v"(b));
  sum = held;
#elif defined(TROUPE_NEON)
  Vec held = sum;
  asm volatile("fmla %0.4s, %1.4s, %2.4s" : "+w"(held) : "w"(a), "w"(b));
  sum = held;
#else
  sum = multiply_add(a, b, sum);
#endif
}

/// A correctly rounded square root. Eigen's is an approximation.
inline Vec sqrt(Vec x) {
#if defined(__AVX512F__)
  return _mm512_sqrt_ps(x);
#elif defined(__AVX2__)
  return _mm256_sqrt_ps(x);
#elif defined(TROUPE_NEON)
  return vsqrtq_f32(x);
#else
  for (Index i = 0; i < lanes; ++i) x[i] = std::sqrt(x[i]);
  return x;
#endif
}

/// Combines all lanes of `x`, as a tree, leaving the result in every lane.
template <auto Combine>
inline Vec across(Vec x) {
#pragma GCC unroll 4
  for (Index distance = lanes / 2; distance > 0; distance /= 2) {
    Vec partner{};
#pragma GCC unroll 16
    for (Index i = 0; i < lanes; ++i) partner[i] = x[i ^ distance];
    x = Combine(x, partner);
  }
  return x;
}

}  // namespace troupe::kernels::real
