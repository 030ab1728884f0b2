#include "kernels/cpu/real/apply_epilogue.hpp"
#include "kernels/cpu/real/real.hpp"

namespace troupe::kernels::real {
namespace {

// Each row is an independent chain of multiply-adds, so several rows hide each other's latency.
constexpr int rows_at_once = 6;

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array would drop the vector attribute.
template <int Rows>
void multiply_rows(const Product& product, Index first) {
  for_each_vector(product.columns, [&](Index at, Index count) __attribute__((always_inline)) {
    Vec sums[Rows] = {};
    for (Index k = 0; k < product.depth; ++k) {
      const Vec b = load(reals(product.b) + (k * product.b_depth_stride) + at, count);
      const Real* a = reals(product.a) + product.a_depth.table[k] + at;
#pragma GCC unroll 6
      for (int i = 0; i < Rows; ++i)
        sums[i] = multiply_add(load(a + product.a_rows.table[first + i], count), b, sums[i]);
    }
    apply_epilogue(&product.epilogue, reals(product.c),
                   [&](auto visit) __attribute__((always_inline)) {
#pragma GCC unroll 6
                     for (int i = 0; i < Rows; ++i)
                       visit(sums[i], (first + i) * product.c_row_stride, at, count);
                   });
  });
  map_block(product.epilogue, reals(product.c) + (first * product.c_row_stride), Rows,
            product.columns, product.c_row_stride);
}
// NOLINTEND(modernize-avoid-c-arrays)

}  // namespace

void multiply_depthwise(const Product& product) {
  Index row = 0;
  for (; row + rows_at_once <= product.rows; row += rows_at_once)
    multiply_rows<rows_at_once>(product, row);
  for (; row < product.rows; ++row) multiply_rows<1>(product, row);
}

}  // namespace troupe::kernels::real
