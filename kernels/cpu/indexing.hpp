#pragma once

#include <troupe/dtype.hpp>

#include "kernels/core/arithmetic.hpp"
#include "kernels/core/lookup.hpp"
#include "kernels/core/walk.hpp"

// Kernels that move elements, or scan along an axis.
namespace troupe::kernels {

/// Copies the elements numbered `range` of `walk`, whose two arrays are the source and the
/// destination. `to` is the address of the destination's element at offset `to_first`.
void copy_strided(DType dtype, const Walk<2>& walk, const void* from, void* to, Range range,
                  Index to_first = 0);

// The next three functions throw `BadOperand` for an index that is out of range.

/// Writes `rows` of the result, seen as `[outer * count, inner]`.
void gather(const Lookup& lookup, const void* source, const Index* indices, void* result,
            Range rows);

/// The transpose of `gather`. Each element of `source` becomes the sum of the elements of `result`
/// that a gather would have copied from it.
void scatter_add(const Lookup& lookup, const void* result, const Index* indices, void* source);

/// Writes each element of `result`, in order, over the element of `source` that `gather` would have
/// copied it from. If `merge` is not null, it writes `merge(old, new)` instead.
void scatter(const Lookup& lookup, const void* result, const Index* indices, void* source,
             BinaryKernel merge);

/// Writes elements `range` of the result, which is `[outer, inner]`. The first of equal maxima is
/// chosen, and NaN counts as greater than any number.
void argmax(DType dtype, const void* x, Index* y, Around shape, Range range);

/// For each of `lines`, writes the positions of its `count` largest, or smallest, elements. A line
/// is one position of `[outer, inner]`. Equal elements keep their order, and NaN counts as greater
/// than any number. `scratch` must have room for `shape.length` positions.
void top_positions(DType dtype, const void* x, Index* y, Around shape, Index count, bool largest,
                   Range lines, Index* scratch);

void cumulative_sum(DType dtype, const void* x, void* y, Around shape, bool reverse);

}  // namespace troupe::kernels
