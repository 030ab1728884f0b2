#pragma once

#include <troupe/dtype.hpp>

#include "kernels/core/index.hpp"
#include "kernels/core/walk.hpp"

// Kernels that move elements, or scan along an axis.
namespace troupe::kernels {

/// Copies elements `range` of a walk over (source, destination).
void copy_strided(DType dtype, const Walk<2>& walk, const void* from, void* to, Range range);

/// Picks positions along the middle axis of `source`, giving `[outer, count, inner]`.
/// The kernels throw `std::out_of_range` for an index outside that axis.
struct Lookup {
  DType dtype = f32;
  Around source;
  Index count = 0;
  bool per_element = false;    ///< One index for each element of the result, or `count` in all.
  bool allow_negative = true;  ///< Negative indices count from the end.
};

/// Writes `rows` of the result, seen as `[outer * count, inner]`.
void gather(const Lookup& lookup, const void* source, const Index* indices, void* result,
            Range rows);

/// The transpose of `gather`: each element of `source` becomes the sum of those that came from it.
void scatter_add(const Lookup& lookup, const void* result, const Index* indices, void* source);

/// Writes elements `range` of `[outer, inner]`. The first maximum wins, and NaN beats any number.
void argmax(DType dtype, const void* x, Index* y, Around shape, Range range);

void cumulative_sum(DType dtype, const void* x, void* y, Around shape, bool reverse);

}  // namespace troupe::kernels
