#pragma once

#include <troupe/graph.hpp>

#include "kernels/core/sampling.hpp"

// Ops that read channels-last images of floating point at places that a run computes.
namespace troupe::detail {

/// `images` has one to three spatial axes, and `grid` is `[images, points..., axes]`, with the
/// coordinates of a point from the last axis to the first. The result is `[images, points...,
/// channels]`.
Value sample_grid(const Arg& images, const Arg& grid, const kernels::GridSampling& sampling);

/// `regions` has a row of `x1, y1, x2, y2` for each region, and the i64 vector `owners` has the
/// number of its image. The result is `[regions, height, width, channels]`.
Value pool_regions(const Arg& images, const Arg& regions, const Arg& owners,
                   const kernels::RegionPooling& pooling);

}  // namespace troupe::detail
