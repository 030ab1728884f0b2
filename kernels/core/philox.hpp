#pragma once

#include <array>
#include <cmath>
#include <numbers>

#include "kernels/core/index.hpp"
#include "kernels/core/random.hpp"
#include "kernels/core/scalar.hpp"

#define R123_CUDA_DEVICE TROUPE_HOST_DEVICE
#include <Random123/philox.h>

namespace troupe::kernels {

/// The two 64-bit numbers of one block of a stream.
TROUPE_HOST_DEVICE inline std::array<std::uint64_t, 2> block_bits(RandomStream stream,
                                                                  Index block) {
  const auto low = [](std::uint64_t x) { return static_cast<std::uint32_t>(x); };
  const auto high = [](std::uint64_t x) { return static_cast<std::uint32_t>(x >> 32U); };
  const auto words =
      r123::Philox4x32{}({{low(block), high(block), low(stream.draw), high(stream.draw)}},
                         {{low(stream.seed), high(stream.seed)}});
  return {(std::uint64_t{words[0]} << 32U) | words[1], (std::uint64_t{words[2]} << 32U) | words[3]};
}

/// Maps `bits` to `[0, 1)`. It keeps only as many bits as `T` holds, so that rounding cannot give
/// 1.
template <class T>
constexpr T unit_interval(std::uint64_t bits) {
  constexpr int digits = std::numeric_limits<T>::digits;
  return static_cast<T>(static_cast<Index>(bits >> (64 - digits))) /
         static_cast<T>(std::uint64_t{1} << digits);
}

/// Numbers `2 * block` and `2 * block + 1` of a stream.
template <class T>
TROUPE_HOST_DEVICE std::array<T, 2> random_pair(Distribution distribution, RandomStream stream,
                                                Index block) {
  const auto bits = block_bits(stream, block);
  const std::array pair{unit_interval<T>(bits[0]), unit_interval<T>(bits[1])};
  if (distribution == Distribution::uniform) return pair;
  const T radius = std::sqrt(-2 * std::log(1 - pair[0]));  // The Box-Muller transform.
  const T angle = 2 * std::numbers::pi_v<T> * pair[1];
  return {radius * std::cos(angle), radius * std::sin(angle)};
}

}  // namespace troupe::kernels
