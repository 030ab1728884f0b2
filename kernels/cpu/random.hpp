#pragma once

#include <cstdint>

#include <troupe/dtype.hpp>

#include "kernels/core/index.hpp"

// Counter-based random numbers (Philox4x32-10). Number `i` of a stream is a pure function of the
// stream and `i`, so any split of the work gives the same result and there is no state to share.
namespace troupe::kernels {

struct RandomStream {
  std::uint64_t seed = 0;
  std::uint64_t draw = 0;
};

enum class Distribution : std::uint8_t {
  uniform,  ///< In [0, 1).
  normal,   ///< Mean 0, deviation 1.
};

/// Writes elements `range` of `y`, which is f32 or f64.
void fill_random(Distribution distribution, RandomStream stream, DType dtype, void* y, Range range);

/// Number `i` of the stream, in `[0, bound)`. Unlike std's distributions, it is the same
/// everywhere.
std::uint64_t random_below(RandomStream stream, Index i, std::uint64_t bound);

}  // namespace troupe::kernels
