#include <algorithm>
#include <array>
#include <span>

#include "kernels/cpu/real/apply_epilogue.hpp"
#include "kernels/cpu/real/panels.hpp"

// Products with very few columns, for which most lanes of a panel would be empty. Each column of
// the result is computed as a contiguous row instead, a block at a time. The order of the sums
// depends on the operands' layout and not on the number of rows, so a row's bits do not depend on
// how the rows are divided among calls.
namespace troupe::kernels::real {
namespace {

constexpr Index narrow_block = 256;
constexpr Index most_columns = lanes / 4;

using Columns = std::array<std::array<Real, narrow_block>, most_columns>;

/// Applies the epilogue to `count` results of one column, which have been made contiguous in
/// `results`. `first` is the offset in `c` of the first of them. The matching elements of each
/// post-op's operand are made contiguous too.
void apply_epilogue_to_column(const Product& product, Real* results, Index count, Index column,
                              Index first) {
  std::array<Real, narrow_block> operand;
  for (const auto [kind, data] :
       std::span(product.epilogue.post_ops).first(product.epilogue.count)) {
    if (Epilogue::has_full_operand(kind)) {
      for (Index i = 0; i < count; ++i)
        operand[i] = reals(data)[first + (i * product.c_row_stride)];
    } else if (kind != Epilogue::Kind::relu) {
      std::fill_n(operand.begin(), count, reals(data)[column]);
    }
    const Epilogue post_op{.post_ops = {{{kind, operand.data()}}}, .count = 1};
    for_each_vector(count, [&](Index at, Index n) {
      Vec sum = load(results + at, n);
      apply_epilogue(&post_op, results, [&](auto visit) { visit(sum, 0, at, n); });
    });
  }
  map_block(product.epilogue, results, 1, count, count);
}

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array would drop the vector attribute.
/// A vector whose lane `i` is the sum of all lanes of `sums[i]`.
template <std::size_t... Lane>
[[gnu::always_inline]] inline Vec totals(Vec (&sums)[lanes], std::index_sequence<Lane...>) {
#pragma GCC unroll 4
  for (Index count = lanes / 2; count > 0; count /= 2) {
#pragma GCC unroll 8
    for (Index i = 0; i < count; ++i) {
      sums[i] = __builtin_shufflevector(sums[2 * i], sums[(2 * i) + 1], (2 * Lane)...) +
                __builtin_shufflevector(sums[2 * i], sums[(2 * i) + 1], ((2 * Lane) + 1)...);
    }
  }
  return sums[0];
}

/// Adds to `results` the dot products of `weights` with `rows` rows that are `stride` apart.
void add_dot_products(const Real* a, Index stride, Index rows, const Real* weights, Index depth,
                      Real* results) {
  for_each_vector(rows, [&](Index first, Index count) __attribute__((always_inline)) {
    Vec sums[lanes] = {};
    for_each_vector(depth, [&](Index k, Index n) __attribute__((always_inline)) {
      const Vec weight = load(weights + k, n);
      const Real* row = a + (first * stride) + k;
#pragma GCC unroll 16
      for (Index i = 0; i < lanes; ++i) {
        if (i < count) sums[i] = multiply_add(load(row + (i * stride), n), weight, sums[i]);
      }
    });
    store(results + first,
          load(results + first, count) + totals(sums, std::make_index_sequence<lanes>{}), count);
  });
}
// NOLINTEND(modernize-avoid-c-arrays)

/// For an `a` whose rows are contiguous.
void add_by_dot_products(const Product& product, const Real* a, Index rows, Columns& columns) {
  constexpr Index depth_block = 512;
  std::array<Real, depth_block> weights;
  for (Index first = 0; first < product.depth; first += depth_block) {
    const Index depth = std::min(depth_block, product.depth - first);
    for (Index j = 0; j < product.columns; ++j) {
      const Real* b =
          reals(product.b) + (first * product.b_depth_stride) + (j * product.b_column_stride);
      if (product.b_depth_stride != 1) {
        for (Index k = 0; k < depth; ++k) weights[k] = b[k * product.b_depth_stride];
        b = weights.data();
      }
      add_dot_products(a + first, product.a_rows.stride, rows, b, depth, columns[j].data());
    }
  }
}

/// For an `a` whose columns are contiguous, or whose rows are too short to fill a vector.
void add_transposed(const Product& product, const Real* a, Index rows, Columns& columns) {
  multiply_panels({.rows = product.columns,
                   .columns = rows,
                   .depth = product.depth,
                   .a = product.b,
                   .a_rows = {.stride = product.b_column_stride},
                   .a_depth = {.stride = product.b_depth_stride},
                   .b = a,
                   .b_depth_stride = product.a_depth.stride,
                   .b_column_stride = product.a_rows.stride,
                   .c = columns.data(),
                   .c_row_stride = narrow_block,
                   .accumulate = true});
}

}  // namespace

bool is_narrow(const Product& product) {
  return product.columns <= most_columns && !product.b_is_packed &&
         product.a_rows.table == nullptr && product.a_depth.table == nullptr &&
         (product.a_rows.stride == 1 || product.a_depth.stride == 1);
}

void multiply_narrow(const Product& product) {
  alignas(vector_bytes) Columns columns;
  const Index stride = product.c_row_stride;
  const bool takes_dot_products = product.a_depth.stride == 1 && product.depth >= lanes;
  for (Index first = 0; first < product.rows; first += narrow_block) {
    const Index rows = std::min(narrow_block, product.rows - first);
    Real* c = reals(product.c) + (first * stride);
    for (Index j = 0; j < product.columns; ++j) {
      for (Index i = 0; i < rows; ++i) columns[j][i] = product.accumulate ? c[(i * stride) + j] : 0;
    }
    const Real* a = reals(product.a) + (first * product.a_rows.stride);
    (takes_dot_products ? add_by_dot_products : add_transposed)(product, a, rows, columns);
    for (Index j = 0; j < product.columns; ++j) {
      apply_epilogue_to_column(product, columns[j].data(), rows, j, (first * stride) + j);
      for (Index i = 0; i < rows; ++i) c[(i * stride) + j] = columns[j][i];
    }
  }
}

}  // namespace troupe::kernels::real
