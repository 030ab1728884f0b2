#pragma once

#include <cstddef>
#include <cstdint>

#ifdef __x86_64__
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "kernels/core/quantized.hpp"
#include "kernels/cpu/real/simd.hpp"

// Vectors of integers, and their dot products. As in cpu/real, everything in this folder is
// compiled once for each instruction set, and no file may have a static initialiser.
namespace troupe::kernels::quantized {

using real::lanes;
using real::Vec;
using real::vector_bytes;
using real::vector_registers;

/// Sums wrap, so their lanes are unsigned until they are converted.
using Sums [[gnu::vector_size(vector_bytes)]] = std::uint32_t;
using Ints [[gnu::vector_size(vector_bytes)]] = std::int32_t;
using Words [[gnu::vector_size(vector_bytes)]] = std::int16_t;
using UnsignedWords [[gnu::vector_size(vector_bytes)]] = std::uint16_t;

inline constexpr int line_vectors = weight_line_bytes / vector_bytes;

#if defined(__AVX512VNNI__) || defined(__AVXVNNI__) || defined(__ARM_FEATURE_DOTPROD)
/// Whether `dot_bytes` is exact for all operands.
inline constexpr bool has_exact_bytes = true;
#else
inline constexpr bool has_exact_bytes = false;
#endif

#if defined(__AVX2__) || defined(__ARM_FEATURE_DOTPROD)
/// Whether `dot_bytes` is faster than two `dot_words`.
inline constexpr bool has_fast_bytes = true;
#else
inline constexpr bool has_fast_bytes = false;
#endif

#ifdef __ARM_FEATURE_DOTPROD
using Activation = std::int8_t;
#else
using Activation = std::uint8_t;  ///< The type of the first operand of `dot_bytes`.
#endif

template <class Vector = Sums>
Vector load_as(const void* from) {
  Vector value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

/// The four bytes at `from`, in every lane.
inline Sums broadcast(const void* from) { return Sums{} + load_as<std::uint32_t>(from); }

/// One element of type `T` for each lane.
template <class T>
Sums load_widened(const void* from) {
  using Narrow [[gnu::vector_size(lanes * sizeof(T))]] = T;
  return reinterpret_cast<Sums>(__builtin_convertvector(load_as<Narrow>(from), Ints));
}

inline Vec to_reals(Sums x) { return __builtin_convertvector(reinterpret_cast<Ints>(x), Vec); }

/// Keeps a sum in one register. Compilers otherwise reorder a tile's additions, and spill.
[[gnu::always_inline]] inline Sums pinned(Sums sum) {
#ifdef __x86_64__
  asm volatile("" : "+v"(sum));
#elif defined(__aarch64__)
  asm volatile("" : "+w"(sum));
#endif
  return sum;
}

/// In each lane, the sum of the products of two pairs of i16.
inline Sums word_products(Sums a, Sums b) {
#if defined(__AVX512F__)
  return Sums(_mm512_madd_epi16(__m512i(a), __m512i(b)));
#elif defined(__AVX2__)
  return Sums(_mm256_madd_epi16(__m256i(a), __m256i(b)));
#elif defined(__x86_64__)
  return Sums(_mm_madd_epi16(__m128i(a), __m128i(b)));
#elif defined(__aarch64__)
  return Sums(vpaddq_s32(vmull_s16(vget_low_s16(int16x8_t(a)), vget_low_s16(int16x8_t(b))),
                         vmull_high_s16(int16x8_t(a), int16x8_t(b))));
#else
  const auto high = [](Sums x) { return Sums(Ints(x) >> 16); };
  return (high(a) * high(b)) + (high(a << 16) * high(b << 16));
#endif
}

inline Sums dot_words(Sums sum, Sums a, Sums b) { return pinned(sum + word_products(a, b)); }

/// Bytes 0 and 2 of each lane, and bytes 1 and 3, as pairs of i16.
inline Sums even_bytes(Sums x) { return Sums(Words(UnsignedWords(x) << 8) >> 8); }
inline Sums odd_bytes(Sums x) { return Sums(Words(x) >> 8); }

/// In each i16, the sum of the products of two u8 in `a` with two i8 in `b`, if that fits.
inline Sums byte_products(Sums a, Sums b) {
#if defined(__AVX512F__)
  return Sums(_mm512_maddubs_epi16(__m512i(a), __m512i(b)));
#elif defined(__AVX2__)
  return Sums(_mm256_maddubs_epi16(__m256i(a), __m256i(b)));
#else
  return Sums((UnsignedWords(a & 0xff00ff) * UnsignedWords(even_bytes(b))) +
              ((UnsignedWords(a) >> 8) * UnsignedWords(odd_bytes(b))));
#endif
}

/// Adds, in each lane, the products of four `Activation` in `a` with four i8 in `b`. Without
/// `has_exact_bytes`, the first two products must fit in an i16 together, and so must the last two.
inline Sums dot_bytes(Sums sum, Sums a, Sums b) {
#if defined(__AVX512VNNI__)
  return pinned(Sums(_mm512_dpbusd_epi32(__m512i(sum), __m512i(a), __m512i(b))));
#elif defined(__AVXVNNI__)
  return pinned(Sums(_mm256_dpbusd_avx_epi32(__m256i(sum), __m256i(a), __m256i(b))));
#elif defined(__ARM_FEATURE_DOTPROD)
  return pinned(Sums(vdotq_s32(int32x4_t(sum), int8x16_t(a), int8x16_t(b))));
#else
  return dot_words(sum, byte_products(a, b), Sums{} + 0x10001);
#endif
}

/// Two `dot_bytes`, whose weights have `Headroom::four`.
inline Sums dot_byte_pairs(Sums sum, Sums a0, Sums b0, Sums a1, Sums b1) {
  const Words products = Words(byte_products(a0, b0)) + Words(byte_products(a1, b1));
  return dot_words(sum, Sums(products), Sums{} + 0x10001);
}

// These give `b` where `a` is NaN.
inline Vec greater(Vec a, Vec b) { return a > b ? a : b; }
inline Vec lesser(Vec a, Vec b) { return a < b ? a : b; }

/// Rounds reals to `Levels`.
class Rounder {
 public:
  explicit Rounder(Levels levels)
      : low_(real::splat(static_cast<float>(levels.low - levels.zero))),
        high_(real::splat(static_cast<float>(levels.high - levels.zero))),
        zero_(Sums{} + static_cast<std::uint32_t>(levels.zero)) {}

  /// The low 16 bits of each lane are its level.
  Sums operator()(Vec x) const {
    // Adding 1.5 * 2^23 rounds to an integer, which it leaves in the lowest bits of the sum.
    return Sums(lesser(greater(x, low_), high_) + 0x1.8p23F) + zero_;
  }

 private:
  Vec low_;
  Vec high_;
  Sums zero_;
};

/// Stores the low byte of each of the first `count` lanes.
inline void store_bytes(void* to, Sums x, Index count) {
  using Bytes [[gnu::vector_size(lanes)]] = std::uint8_t;
  const auto bytes = __builtin_convertvector(x, Bytes);
  if (count >= lanes) {
    std::memcpy(to, &bytes, lanes);
  } else {
    std::memcpy(to, &bytes, count);
  }
}

[[gnu::always_inline]] inline void prefetch_to_l2(std::uintptr_t address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): it may lie past the end of the weights.
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
}

// The members of `QuantizedKernels`, which documents them.
void quantize(const float* x, float scale, Levels levels, void* y, Index count);
void dequantize(ScaledLevels x, float* y, Index count);
void add(ScaledLevels a, ScaledLevels b, Levels levels, void* y, Index count);
std::array<float, 2> extremes(const float* x, Index count);
void multiply(const IntegerProduct& product, void* scratch);
Index scratch_bytes(const IntegerShape& shape, Index rows);
void multiply_rounded(const WeightProduct& product, void* scratch);

}  // namespace troupe::kernels::quantized
