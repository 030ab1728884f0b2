#pragma once

#include <troupe/dtype.hpp>

#include "kernels/core/sampling.hpp"

// `dtype` is f32 or f64. Coordinates that are not finite read only what lies outside the image.
namespace troupe::kernels {

struct SampledImages {
  DType dtype = f32;
  ImageShape shape;
  const void* data = nullptr;
};

/// Writes the channels of each of `points`, of which each image has `points_per_image`. `grid` has
/// the coordinates of each point, from the last axis to the first.
void sample_grid(const GridSampling& sampling, const SampledImages& images, const void* grid,
                 Index points_per_image, void* y, Range points);

/// Writes the channels of each of `bins`, which are counted through all regions. A region is `x1,
/// y1, x2, y2`, and `owners` has the number of its image. Throws `BadOperand` if there is no such
/// image.
void pool_regions(const RegionPooling& pooling, const SampledImages& images, const void* regions,
                  const Index* owners, void* y, Range bins);

}  // namespace troupe::kernels
