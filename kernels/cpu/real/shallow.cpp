#include <algorithm>
#include <array>

#include "kernels/cpu/real/apply_epilogue.hpp"
#include "kernels/cpu/real/panels.hpp"

// Products of very little depth, such as a network's first layer on a few features, or the gradient
// that comes back through a layer of one output. A register tile would spend more time on starting
// and ending than on its sums. Here, the factors of two rows stay in registers, and those rows of
// the result are written from end to end. The bits are those of `multiply_panels`.
namespace troupe::kernels::real {
namespace {

using Kind = Epilogue::Kind;

constexpr int most_depth = 4;
constexpr Index least_rows = 12;  // Fewer do not pay for the copy of `b`.
constexpr Index column_block = 256;

/// The epilogues that dense layers and their gradients have.
enum class Ending : std::uint8_t { none, bias, bias_relu, relu_gate, tanh_gate, other };

Ending ending_of(const Epilogue& epilogue) {
  if (epilogue.count == 0) return Ending::none;
  const Kind first = epilogue.post_ops[0].kind;
  if (epilogue.count == 2 && first == Kind::add_columns && epilogue.post_ops[1].kind == Kind::relu)
    return Ending::bias_relu;
  if (epilogue.count > 1) return Ending::other;
  if (first == Kind::add_columns) return Ending::bias;
  if (first == Kind::relu_gate) return Ending::relu_gate;
  return first == Kind::tanh_gate ? Ending::tanh_gate : Ending::other;
}

/// `b` holds `columns` of each row of `product.b`, `column_block` apart.
template <int Depth, Ending End>
void multiply_rows(const Product& product, const Real* b, Range columns) {
  const Real* const a = reals(product.a);
  const Real* const operand = reals(product.epilogue.post_ops[0].operand);
  Real* const c = reals(product.c);
  const Index row_stride = product.a_rows.stride;
  const Index depth_stride = product.a_depth.stride;
  const Index c_stride = product.c_row_stride;
  const Index rows = product.rows;
  for (Index first = 0; first < rows; first += 2) {
    const std::array pair{first, std::min(first + 1, rows - 1)};  // An odd row is written twice.
    Vec factors[2][Depth];  // NOLINT(modernize-avoid-c-arrays): std::array drops the attribute.
#pragma GCC unroll 8
    for (int i = 0; i < 2 * Depth; ++i)
      factors[i % 2][i / 2] = splat(a[(pair[i % 2] * row_stride) + (i / 2 * depth_stride)]);
    for_each_vector(columns.size(), [&](Index at, Index count) __attribute__((always_inline)) {
      Vec upper{};
      Vec lower{};
#pragma GCC unroll 4
      for (int k = 0; k < Depth; ++k) {
        const Vec row = load(b + (k * column_block) + at);
        upper = multiply_add(factors[0][k], row, upper);
        lower = multiply_add(factors[1][k], row, lower);
      }
      if constexpr (End == Ending::bias || End == Ending::bias_relu) {
        const Vec bias = load(operand + columns.begin + at, count);
        upper += bias;
        lower += bias;
      }
      const auto finish = [&](Vec sum, Index row) __attribute__((always_inline)) {
        const Index to = (row * c_stride) + columns.begin + at;
        if constexpr (End == Ending::bias_relu) sum = relu(sum);
        if constexpr (End == Ending::relu_gate) sum = relu_gate(sum, load(operand + to, count));
        if constexpr (End == Ending::tanh_gate) sum = tanh_gate(sum, load(operand + to, count));
        store(c + to, sum, count);
      };
      finish(upper, pair[0]);
      finish(lower, pair[1]);
    });
  }
}

// NOLINTBEGIN(modernize-avoid-c-style-cast): it takes the substituted `End` for a cast.
template <Ending End>
constexpr std::array by_depth{multiply_rows<1, End>, multiply_rows<2, End>, multiply_rows<3, End>,
                              multiply_rows<most_depth, End>};
// NOLINTEND(modernize-avoid-c-style-cast)

constexpr std::array row_kernels{by_depth<Ending::none>, by_depth<Ending::bias>,
                                 by_depth<Ending::bias_relu>, by_depth<Ending::relu_gate>,
                                 by_depth<Ending::tanh_gate>};

}  // namespace

bool is_shallow(const Product& product) {
  return has_fma && product.depth <= most_depth && product.rows >= least_rows &&
         !product.accumulate && !product.b_is_packed && product.a_rows.table == nullptr &&
         product.a_depth.table == nullptr && ending_of(product.epilogue) != Ending::other;
}

void multiply_shallow(const Product& product) {
  const auto kernel =
      row_kernels[static_cast<std::size_t>(ending_of(product.epilogue))][product.depth - 1];
  alignas(line_bytes) std::array<Real, most_depth * column_block> b;
  for (Index first = 0; first < product.columns; first += column_block) {
    const Range columns{first, std::min(first + column_block, product.columns)};
    for (Index k = 0; k < product.depth; ++k) {
      const Index step = product.b_column_stride;
      const Real* from = reals(product.b) + (k * product.b_depth_stride) + (first * step);
      Real* to = &b[k * column_block];
      store(to + round_up(columns.size(), lanes) - lanes, Vec{});
      for (Index j = 0; j < columns.size(); ++j) to[j] = from[j * step];
    }
    kernel(product, b.data(), columns);
  }
  map_block(product.epilogue, reals(product.c), product.rows, product.columns,
            product.c_row_stride);
}

}  // namespace troupe::kernels::real
