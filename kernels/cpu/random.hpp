#pragma once

#include <cstdint>

#include <troupe/dtype.hpp>

#include "kernels/core/index.hpp"
#include "kernels/core/random.hpp"

namespace troupe::kernels {

/// Writes elements `range` of `y`, which is f32 or f64.
void fill_random(Distribution distribution, RandomStream stream, DType dtype, void* y, Range range);

/// Number `i` of the stream, in `[0, bound)`. Unlike the standard library's distributions, it gives
/// the same number on every platform.
std::uint64_t random_below(RandomStream stream, Index i, std::uint64_t bound);

}  // namespace troupe::kernels
