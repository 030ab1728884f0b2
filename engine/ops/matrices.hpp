#pragma once

#include <troupe/graph.hpp>

// Ops on stacks of floating-point matrices, other than `matmul`.
namespace troupe::detail {

/// Of each square matrix in the last two axes.
Value determinant(const Arg& x);

/// Row `i` of the result is row `i` of the matrix `a`, times the matrix `weights[groups[i]]` or its
/// transpose. `groups` is an i64 vector. A group that `weights` lacks fails the run. The weights
/// are read once for each run of equal groups, so rows should be sorted by their group.
Value grouped_matmul(const Arg& a, const Arg& weights, const Arg& groups, bool transposes_weights);

}  // namespace troupe::detail
