#pragma once

#include <cstdint>
#include <limits>
#include <vector>

#include <troupe/graph.hpp>

/// @file
/// Ops that rearrange or pick elements, of any type.
namespace troupe {

/// One dimension of `shape` may be `any_dim`, and is then inferred from the number of elements.
Value reshape(const Arg& x, const Shape& shape);
/// Reshapes `x` to a matrix. The axes before `axis` become its rows, and the rest its columns.
Value flatten(const Arg& x, int axis = 1);
/// Removes `axis`, which must have length 1.
Value squeeze(const Arg& x, int axis);
/// Inserts an axis of length 1. `axis` is its position in the result.
Value unsqueeze(const Arg& x, int axis);
/// Axis `i` of the result is axis `order[i]` of `x`.
Value transpose(const Arg& x, const std::vector<int>& order);
/// Repeats `x` to fill `shape`, as NumPy's `broadcast_to` does.
Value broadcast_to(const Arg& x, const Shape& shape);
/// `value` everywhere, with the type and the run-time shape of `like`.
Value full_like(const Arg& like, Scalar value);
/// Joins `parts` along `axis`. Their other axes must agree.
Value concat(const std::vector<Value>& parts, int axis,
             std::source_location where = std::source_location::current());

/// Python's `begin:end:step` on one axis: negative positions count from the end, and positions
/// past either end are clamped.
struct Slice {
  int axis = 0;
  std::int64_t begin = 0;
  std::int64_t end = std::numeric_limits<std::int64_t>::max();
  std::int64_t step = 1;
};

/// Axes that no `Slice` names are kept whole.
Value slice(const Arg& x, const std::vector<Slice>& slices);
/// Surrounds `x` with `value`. `before` and `after` have one count for each axis.
Value pad(const Arg& x, const std::vector<std::int64_t>& before,
          const std::vector<std::int64_t>& after, Scalar value = 0);

/// NumPy's `take`: the shape of `indices` replaces `axis`. Indices are of any integer type.
/// Negative ones count from the end, and one that is outside the axis fails the run.
Value gather(const Arg& x, const Arg& indices, int axis = 0);
/// NumPy's `take_along_axis`: `indices` has the shape of `x` on every other axis. Indices are as
/// for `gather`.
Value gather_elements(const Arg& x, const Arg& indices, int axis);

/// Adds a last axis of length `depth`. An index outside `[0, depth)` gives only zeros.
Value one_hot(const Arg& indices, std::int64_t depth, DType dtype = f32);

}  // namespace troupe
