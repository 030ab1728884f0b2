#pragma once

#include <cstdint>
#include <vector>

#include <troupe/shape.hpp>

#include "kernels/core/walk.hpp"

// Shape arithmetic. Dimensions may be open unless a function says otherwise.
namespace troupe::detail {

using kernels::Index;
using Dims = std::vector<Index>;

inline Dims dims_of(const Shape& shape) { return {shape.dims().begin(), shape.dims().end()}; }

/// `axis` in `[0, rank)`, with negative ones counted from the end. Throws if it is outside.
int resolve_axis(int axis, int rank);

inline bool dims_agree(Index a, Index b) { return a == b || a == any_dim || b == any_dim; }

/// Axes `[begin, end)` of `shape`.
Shape sub_shape(const Shape& shape, int begin, int end);
Shape with_dim(const Shape& shape, int axis, Index length);
/// `shape` behind a new first axis.
Shape with_rows(Index rows, const Shape& shape);

/// NumPy's rule. Throws if the shapes cannot broadcast.
Shape broadcast(const Shape& a, const Shape& b);

// These need known shapes.

/// `shape` seen around its axes `[begin, end)`.
kernels::Around around(const Shape& shape, int begin, int end);
/// Row-major strides of `shape`, aligned to the last of `rank` axes, and 0 where it repeats.
kernels::Strides broadcast_strides(const Shape& shape, int rank);
inline kernels::Strides strides(const Shape& shape) {
  return broadcast_strides(shape, shape.rank());
}

}  // namespace troupe::detail
