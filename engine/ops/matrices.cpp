#include "engine/ops/matrices.hpp"

#include <cmath>
#include <cstring>

#include "engine/ops/builtin.hpp"
#include "kernels/core/bad_operand.hpp"

namespace troupe::detail {
namespace {

/// One step of Gaussian elimination with partial pivoting, which clears column `step` below the
/// diagonal. It returns the step's factor of the determinant.
double eliminate_column(double* matrix, Index size, Index step) {
  const auto row = [&](Index number) {
    return std::span(matrix + (number * size), size).subspan(step);
  };
  Index best = step;
  for (Index i = step + 1; i < size; ++i) {
    if (std::abs(row(i)[0]) > std::abs(row(best)[0]) || std::isnan(row(i)[0])) best = i;
  }
  if (best != step) std::ranges::swap_ranges(row(best), row(step));
  const std::span pivots = row(step);
  for (Index i = step + 1; i < size && pivots[0] != 0; ++i) {
    const double factor = row(i)[0] / pivots[0];
    std::ranges::transform(row(i), pivots, row(i).begin(),
                           [=](double own, double pivot) { return own - (factor * pivot); });
  }
  return best != step ? -pivots[0] : pivots[0];
}

/// It takes and gives f64.
struct Determinant final : Builtin {
  Determinant() : Builtin("determinant") {}

  TensorType infer(const Operands& in) const override {
    const Shape& x = in[0].shape;
    if (x.rank() < 2 || !dims_agree(x[-2], x[-1]))
      fail(Errc::shape_mismatch, "the matrices of {} are not square", x);
    return {f64, sub_shape(x, 0, x.rank() - 2)};
  }
  int kept_axis(SymbolicOperands in, OperandAxis from) const override {
    return from.axis < in[0].rank() - 2 ? from.axis : -1;
  }
  DeviceSupport device_support() const override { return DeviceSupport::none; }

  // Small matrices are divided among the pieces. A large one is a chain, with a piece for each
  // step.
  Kernel prepare(const KernelSetup& setup) const override {
    const Index size = setup.in[0].shape[-1];
    const Index count = setup.out.shape.size();
    const auto eliminate = [size](const KernelCall& call, Index matrix, Range steps) {
      auto* const copy = static_cast<double*>(call.scratch());
      double& result = call.output<double>()[matrix];
      if (steps.begin == 0) {
        std::ranges::copy(call.input<double>(0).subspan(matrix * size * size, size * size), copy);
        result = 1;
      }
      for (Index step = steps.begin; step < steps.end; ++step)
        result *= eliminate_column(copy, size, step);
    };
    const double cost = static_cast<double>(count) * (10 + (0.2 * std::pow(size + 3, 3)));
    const auto whole = [=](const KernelCall& call, Range matrices) {
      for (Index i = matrices.begin; i < matrices.end; ++i) eliminate(call, i, {0, size});
    };
    const auto one_step = [=](const KernelCall& call) {
      eliminate(call, call.piece() / size, {call.piece() % size, (call.piece() % size) + 1});
    };
    constexpr Index largest_in_a_piece = 100;
    Kernel kernel = size <= largest_in_a_piece ? split(setup, count, cost, whole)
                                               : Kernel{.compute = keep(setup, one_step),
                                                        .pieces = count * size,
                                                        .cost = cost,
                                                        .chain_length = size};
    kernel.scratch_bytes = size * size * size_of(f64);
    return kernel;
  }
};

class GroupedMatmul final : public Builtin {
 public:
  explicit GroupedMatmul(bool transposes)
      : Builtin("grouped_matmul", {{"transposes", transposes}}), transposes_(transposes) {}

  TensorType infer(const Operands& in) const override {
    require_floating(in[0]);
    in.require_rank(0, 2);
    in.require_rank(1, 3);
    if (in[1].dtype != in[0].dtype || in[2].dtype != i64)
      refuse_dtype(in[in[2].dtype != i64 ? 2 : 1]);
    if (!dims_agree(in[0].shape[1], in[1].shape[transposes_ ? 2 : 1]) ||
        !in[2].shape.is_compatible({in[0].shape[0]}))
      fail(Errc::shape_mismatch, "the rows {}, the weights {} and the groups {} do not match",
           in[0], in[1], in[2]);
    return {in[0].dtype, {in[0].shape[0], in[1].shape[transposes_ ? 1 : 2]}};
  }
  int kept_axis(SymbolicOperands /*in*/, OperandAxis from) const override {
    if (from.operand == 1) return from.axis == (transposes_ ? 1 : 2) ? 1 : -1;
    return from.axis == 0 ? 0 : -1;
  }
  DeviceSupport device_support() const override { return DeviceSupport::none; }

  // A piece is a block of rows and columns. Its runs of rows each take one product.
  Kernel prepare(const KernelSetup& setup) const override {
    constexpr Index block_rows = 192;
    constexpr Index block_columns = 128;
    const Index rows = setup.out.shape[0];
    const Index columns = setup.out.shape[1];
    const Index depth = setup.in[0].shape[1];
    const Index across = kernels::ceil_div(columns, block_columns);
    const auto compute = [=, transposes = transposes_, count = setup.in[1].shape[0],
                          bytes = size_of(setup.out.dtype), multiply = arithmetic(setup).multiply](
                             const KernelCall& call, Range blocks) {
      const std::span<const Index> groups = call.input<Index>(2);
      for (Index block = blocks.begin; block < blocks.end; ++block) {
        const Index column = block % across * block_columns;
        const Index end = std::min(rows, ((block / across) + 1) * block_rows);
        for (Index first = block / across * block_rows, next = first; first < end; first = next) {
          const Index group = groups[first];
          if (group < 0 || group >= count) kernels::refuse_index(group, count);
          while (next < end && groups[next] == group) ++next;
          const Index offset = (group * depth * columns) + (transposes ? column * depth : column);
          multiply({.rows = next - first,
                    .columns = std::min(block_columns, columns - column),
                    .depth = depth,
                    .a = advance(call.input_data(0), first * depth * bytes),
                    .a_rows = {.stride = depth},
                    .a_depth = {.stride = 1},
                    .b = advance(call.input_data(1), offset * bytes),
                    .b_depth_stride = transposes ? 1 : columns,
                    .b_column_stride = transposes ? depth : 1,
                    .c = advance(call.output_data(), ((first * columns) + column) * bytes),
                    .c_row_stride = columns});
        }
      }
    };
    const double weights_read = static_cast<double>(std::min(rows, setup.in[1].shape[0])) *
                                memory_cost(depth * columns * size_of(setup.out.dtype));
    return split(setup, kernels::ceil_div(rows, block_rows) * across,
                 weights_read + product_cost(setup, static_cast<double>(rows * columns) *
                                                        static_cast<double>(depth)),
                 compute);
  }

 private:
  bool transposes_;
};

}  // namespace

Value determinant(const Arg& x) {
  require_floating(x.type());
  return cast(make<Determinant>({cast(x, f64)}), x.dtype());
}

Value grouped_matmul(const Arg& a, const Arg& weights, const Arg& groups, bool transposes_weights) {
  return make<GroupedMatmul>({a, weights, groups}, transposes_weights);
}

}  // namespace troupe::detail
