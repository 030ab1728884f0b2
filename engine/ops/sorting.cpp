#include "engine/ops/sorting.hpp"

#include <cmath>
#include <numeric>

#include "engine/ops/builtin.hpp"

namespace troupe::detail {
namespace {

template <class T>
std::weak_ordering compare_rows(const void* matrix, Index width, Index first, Index second) {
  const auto compare = [](T a, T b) -> std::weak_ordering {
    if (a < b) return std::weak_ordering::less;
    if (b < a) return std::weak_ordering::greater;
    return std::isnan(static_cast<double>(a)) <=> std::isnan(static_cast<double>(b));
  };
  const T* a = static_cast<const T*>(matrix) + (first * width);
  const T* b = static_cast<const T*>(matrix) + (second * width);
  return std::lexicographical_compare_three_way(a, a + width, b, b + width, compare);
}

struct RowOrder final : Builtin {
  RowOrder() : Builtin("row_order") {}

  TensorType infer(const Operands& in) const override {
    in.require_rank(0, 2);
    return {i64, {in[0].shape[0]}};
  }
  void infer_symbols(SymbolicOperands in, std::span<Symbolic> out) const override {
    out[0].shape = {in[0].shape[0]};
  }
  DeviceSupport device_support() const override { return DeviceSupport::none; }

  Kernel prepare(const KernelSetup& setup) const override {
    const TensorType& x = setup.in[0];
    const auto sort = [compare = visit_dtype(x.dtype, []<class T>(T) { return &compare_rows<T>; }),
                       width = x.shape[1]](const KernelCall& call) {
      const std::span<Index> order = call.output<Index>();
      std::iota(order.begin(), order.end(), 0);
      std::ranges::sort(order, [&](Index a, Index b) {
        const std::weak_ordering found = compare(call.input_data(0), width, a, b);
        return std::is_eq(found) ? a < b : std::is_lt(found);
      });
    };
    const auto rows = static_cast<double>(x.shape[0]);
    return {.compute = keep(setup, sort),
            .cost = ((8 * rows) + memory_cost(x.bytes())) * std::log2(rows + 1)};
  }
};

struct UpperBounds final : Builtin {
  UpperBounds() : Builtin("upper_bounds") {}

  TensorType infer(const Operands& in) const override {
    if (in.common_dtype() != f64 && in[0].dtype != i64) refuse_dtype(in[0]);
    if (in[0].shape.rank() != 1) {
      in.require_rank(1, 2);
      if (!in[0].shape.is_compatible({in[1].shape[0], any_dim}))
        fail(Errc::shape_mismatch, "{} does not have a row for each row of {}", in[0], in[1]);
    }
    return {i64, in[1].shape};
  }
  int kept_axis(SymbolicOperands in, OperandAxis from) const override {
    return from.operand == 1 || from.axis < in[0].rank() - 1 ? from.axis : -1;
  }
  DeviceSupport device_support() const override { return DeviceSupport::none; }

  Kernel prepare(const KernelSetup& setup) const override {
    const Shape& sorted = setup.in[0].shape;
    const Index count = sorted.rank() == 1 ? setup.out.shape.size() : setup.out.shape[1];
    const auto search = [count, length = sorted[-1], dtype = setup.in[0].dtype](
                            const KernelCall& call, Range range) {
      const auto search_as = [&]<class T>(T) {
        const std::span values = call.input<T>(1);
        const std::span all = call.input<T>(0);
        const std::span bounds = call.output<Index>();
        for (Index i = range.begin; i < range.end; ++i) {
          const std::span row = all.subspan(i / count * length, length);
          bounds[i] = std::ranges::upper_bound(row, values[i]) - row.begin();
        }
      };
      dtype == f64 ? search_as(0.) : search_as(Index{});
    };
    const Index size = setup.out.shape.size();
    return split(setup, size, 50 * static_cast<double>(size), search);
  }
};

}  // namespace

Value row_order(const Arg& matrix) { return make<RowOrder>({matrix}); }

Value upper_bounds(const Arg& sorted, const Arg& values) {
  return make<UpperBounds>({sorted, values});
}

}  // namespace troupe::detail
