#pragma once

#include <troupe/graph.hpp>

// Ops that put elements in order, or search among elements that are in order.
namespace troupe::detail {

/// The i64 numbers of the rows of `matrix`, in increasing lexicographic order of the rows. Equal
/// rows keep their order, and NaN counts as greater than any number.
Value row_order(const Arg& matrix);

/// For each of `values`, the i64 number of elements of `sorted` that are not greater. Both are f64,
/// or both i64. `sorted` is a vector, or else has a row for each row of the matrix `values`.
Value upper_bounds(const Arg& sorted, const Arg& values);

}  // namespace troupe::detail
