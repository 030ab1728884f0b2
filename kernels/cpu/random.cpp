#include "kernels/cpu/random.hpp"

#include <Random123/philox.h>

#include <array>
#include <cmath>
#include <numbers>

namespace troupe::kernels {
namespace {

/// The two 64-bit numbers of one block of a stream.
std::array<std::uint64_t, 2> block_bits(RandomStream stream, Index block) {
  const auto low = [](std::uint64_t x) { return static_cast<std::uint32_t>(x); };
  const auto high = [](std::uint64_t x) { return static_cast<std::uint32_t>(x >> 32U); };
  const auto words =
      r123::Philox4x32{}({{low(block), high(block), low(stream.draw), high(stream.draw)}},
                         {{low(stream.seed), high(stream.seed)}});
  return {(std::uint64_t{words[0]} << 32U) | words[1], (std::uint64_t{words[2]} << 32U) | words[3]};
}

/// Keeps only as many bits as `T` holds, so that rounding cannot give 1.
template <class T>
T unit_interval(std::uint64_t bits) {
  constexpr int digits = std::numeric_limits<T>::digits;
  return static_cast<T>(static_cast<Index>(bits >> (64 - digits))) /
         static_cast<T>(std::uint64_t{1} << digits);
}

template <class T>
void fill(Distribution distribution, RandomStream stream, T* y, Range range) {
  for (Index block = range.begin / 2; 2 * block < range.end; ++block) {
    const auto bits = block_bits(stream, block);
    std::array pair{unit_interval<T>(bits[0]), unit_interval<T>(bits[1])};
    if (distribution == Distribution::normal) {  // The Box-Muller transform.
      const T radius = std::sqrt(-2 * std::log(1 - pair[0]));
      const T angle = 2 * std::numbers::pi_v<T> * pair[1];
      pair = {radius * std::cos(angle), radius * std::sin(angle)};
    }
    if (2 * block >= range.begin) y[2 * block] = pair[0];
    if ((2 * block) + 1 < range.end) y[(2 * block) + 1] = pair[1];
  }
}

}  // namespace

void fill_random(Distribution distribution, RandomStream stream, DType dtype, void* y,
                 Range range) {
  if (dtype == f32) {
    fill(distribution, stream, static_cast<float*>(y), range);
  } else {
    fill(distribution, stream, static_cast<double*>(y), range);
  }
}

std::uint64_t random_below(RandomStream stream, Index i, std::uint64_t bound) {
  return block_bits(stream, i)[0] % bound;
}

}  // namespace troupe::kernels
