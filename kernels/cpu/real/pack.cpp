#include <utility>

#include "kernels/cpu/real/panels.hpp"
#include "kernels/cpu/real/real.hpp"

namespace troupe::kernels::real {
namespace {

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array would drop the vector attribute.
/// Swaps rows and columns of a square of vectors, by interleaving its halves log2(lanes) times.
template <std::size_t... Lane>
[[gnu::always_inline]] inline void transpose(Vec (&square)[lanes], std::index_sequence<Lane...>) {
#pragma GCC unroll 4
  for (Index round = 1; round < lanes; round *= 2) {
    Vec next[lanes];
#pragma GCC unroll 8
    for (Index i = 0; i < lanes / 2; ++i) {
      const Vec top = square[i];
      const Vec bottom = square[i + (lanes / 2)];
      next[2 * i] = __builtin_shufflevector(top, bottom, ((Lane / 2) + (Lane % 2 * lanes))...);
      next[(2 * i) + 1] =
          __builtin_shufflevector(top, bottom, ((Lane / 2) + (Lane % 2 * lanes) + (lanes / 2))...);
    }
#pragma GCC unroll 16
    for (Index i = 0; i < lanes; ++i) square[i] = next[i];
  }
}

/// Packs a block of `b` whose columns are contiguous.
void pack_columns(const Real* b, Index stride, Index depth, Index columns, Real* to, Index width) {
  for (Index j = 0; j < columns; j += lanes) {
    for_each_vector(depth, [&](Index k, Index count) {
      Vec square[lanes];
      const Real* from = b + (j * stride) + k;
      if (j + lanes <= columns) {
#pragma GCC unroll 16
        for (Index i = 0; i < lanes; ++i) square[i] = load(from + (i * stride), count);
      } else {
        for (Index i = 0; i < lanes; ++i)
          square[i] = j + i < columns ? load(from + (i * stride), count) : Vec{};
      }
      transpose(square, std::make_index_sequence<lanes>{});
#pragma GCC unroll 16
      for (Index i = 0; i < lanes; ++i) {
        if (i < count) store(to + ((k + i) * width) + j, square[i]);
      }
    });
  }
}
// NOLINTEND(modernize-avoid-c-arrays)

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
