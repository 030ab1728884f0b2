#pragma once

#include <array>
#include <bit>
#include <limits>

#include "kernels/cpu/random.hpp"

namespace troupe::detail {

/// A random order of `[0, count)` that takes no memory: a Feistel network over the next power of
/// four, applied until its result is in range. Resumed runs rely on its numbers never changing.
class Permutation {
 public:
  Permutation(std::int64_t count, kernels::RandomStream stream)
      : count_(count), half_(std::max<unsigned>(4, (std::bit_width(count_) + 1) / 2)) {
    for (kernels::Index i = 0; i < std::ssize(keys_); ++i)
      keys_[i] = kernels::random_below(stream, i, std::numeric_limits<std::uint64_t>::max());
  }

  std::int64_t operator()(std::int64_t position) const {
    const std::uint64_t mask = (std::uint64_t{1} << half_) - 1;
    auto number = static_cast<std::uint64_t>(position);
    do {
      for (const std::uint64_t key : keys_) {
        const std::uint64_t low = number & mask;
        number = (low << half_) | (((number >> half_) ^ mix(low ^ key)) & mask);
      }
    } while (number >= count_);
    return static_cast<std::int64_t>(number);
  }

 private:
  /// The multipliers are SplitMix64's.
  static std::uint64_t mix(std::uint64_t x) {
    x = (x ^ (x >> 30U)) * 0xBF58476D1CE4E5B9U;
    x = (x ^ (x >> 27U)) * 0x94D049BB133111EBU;
    return x ^ (x >> 31U);
  }

  std::uint64_t count_;
  unsigned half_;
  std::array<std::uint64_t, 8> keys_{};
};

}  // namespace troupe::detail
