#include "kernels/cpu/real/panels.hpp"
#include "kernels/cpu/real/real.hpp"
#include "kernels/cpu/real/transpose.hpp"

namespace troupe::kernels::real {
namespace {

/// Packs a block of `b` whose columns are contiguous.
void pack_columns(const Real* b, Index stride, Index depth, Index columns, Real* to, Index width) {
  transpose(
      columns, depth,
      [=](Index j, Index k, Index count) { return load(b + (j * stride) + k, count); },
      [=](Index k, Index j, Index /*count*/, Vec row) { store(to + (k * width) + j, row); });
}

/// Packs a block of `b` whose rows are contiguous.
[[gnu::always_inline]] inline void pack_rows(const Real* b, Index stride, Index depth,
                                             Index columns, Real* to, Index width) {
  // The hardware does not prefetch rows that are far apart, so the loop does.
  constexpr Index rows_ahead = 12;
  for (Index k = 0; k < depth; ++k, b += stride, to += width) {
    for (Index at = 0; k + rows_ahead < depth && at < columns; at += line_bytes / sizeof(Real))
      __builtin_prefetch(b + (rows_ahead * stride) + at);
    for_each_vector(columns, [=](Index at, Index count) { store(to + at, load(b + at, count)); });
  }
}

}  // namespace

void pack_block(const Product& product, Range depth, Range columns, Real* to) {
  const Real* b = reals(product.b) + (depth.begin * product.b_depth_stride) +
                  (columns.begin * product.b_column_stride);
  const Index width = round_up(columns.size(), lanes);
  if (product.b_column_stride != 1) {
    pack_columns(b, product.b_column_stride, depth.size(), columns.size(), to, width);
  } else if (columns.size() == panel_width) {  // A constant width unrolls the copy of each row.
    pack_rows(b, product.b_depth_stride, depth.size(), panel_width, to, panel_width);
  } else {
    pack_rows(b, product.b_depth_stride, depth.size(), columns.size(), to, width);
  }
}

void pack(const Product& product, void* packed) {
  // An empty `b` may be null, and no offset may be added to a null pointer.
  if (product.depth == 0) return;
  for_each_panel(product.columns, [&](Range columns) {
    pack_block(product, {0, product.depth}, columns,
               reals(packed) + (columns.begin * product.depth));
  });
}

}  // namespace troupe::kernels::real
