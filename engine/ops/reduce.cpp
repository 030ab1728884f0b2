#include <algorithm>
#include <cstring>
#include <numeric>

#include <troupe/autodiff.hpp>

#include "engine/ops/builtin.hpp"
#include "engine/ops/half.hpp"
#include "engine/ops/internal.hpp"
#include "engine/tensor/storage.hpp"
#include "kernels/core/bytes.hpp"

namespace troupe {
namespace detail {
namespace {

using kernels::Around;
using kernels::Reducer;

Kernel reduce_kernel(const KernelSetup& setup, Reducer kind, Around shape) {
  const kernels::ReduceKernel kernel = arithmetic(setup).reduce(kind);
  const Index bytes = size_of(setup.out.dtype);
  const double cost = memory_cost(setup.in[0].bytes());
  if (shape.outer == 1) {
    const auto columns = [=](const KernelCall& call, Range range) {
      kernel(advance(call.input_data(0), range.begin * bytes),
             advance(call.output_data(), range.begin * bytes), shape, range.size());
    };
    return split(setup, shape.inner, cost, columns, element_grain);
  }
  return split(setup, shape.outer, cost, [=](const KernelCall& call, Range range) {
    const Index first = range.begin * shape.inner * bytes;
    kernel(advance(call.input_data(0), first * shape.length), advance(call.output_data(), first),
           {range.size(), shape.length, shape.inner}, shape.inner);
  });
}

/// Reduces the adjacent axes `[begin, end)`, and leaves them with length 1.
///
/// `sum_like` passes a second operand, for an axis that is open in the graph. The axis is then
/// reduced only in plans in which that operand has length 1 there, and so was broadcast.
class Reduce final : public Builtin {
 public:
  Reduce(std::string_view name, Reducer kind, int begin, int end)
      : Builtin(name, {{"begin", begin}, {"end", end}}, {.data = 1}),
        kind_(kind),
        begin_(begin),
        end_(end) {}

  TensorType infer(const Operands& in) const override {
    if (any_arithmetic(in[0].dtype).reduce(kind_) == nullptr) refuse_dtype(in[0]);
    Lengths dims(in[0].shape);
    for (int axis = begin_; axis < end_; ++axis) {
      if (kind_ != Reducer::sum && dims[axis] == 0) {
        fail(Errc::shape_mismatch, "axis {} of {} is empty", axis, in[0]);
      }
      dims[axis] = in.size() == 1 ? 1 : in[1].shape[axis - in[0].shape.rank()];
    }
    return {in[0].dtype, Shape(dims)};
  }

  int kept_axis(SymbolicOperands /*in*/, OperandAxis from) const override {
    return from.operand == 0 && (from.axis < begin_ || from.axis >= end_) ? from.axis : -1;
  }

  void infer_symbols(SymbolicOperands in, std::span<Symbolic> out) const override {
    if (in.size() == 2) out[0].shape[begin_] = in[1].shape[begin_ + in[1].rank() - in[0].rank()];
  }

  bool is_view(const Operands& in, const TensorType& out) const override { return in[0] == out; }

  RowSplit row_split(const KernelSetup& setup) const override {
    return setup.in.size() == 1 ? RowSplit{begin_, {begin_}} : RowSplit{};
  }

  Kernel prepare(const KernelSetup& setup) const override {
    return reduce_kernel(setup, kind_, around(setup.in[0].shape, begin_, end_));
  }

  void lower(const KernelSetup& setup, Lowering& lowering) const override {
    lowering.add_reduction(kind_, around(setup.in[0].shape, begin_, end_), Lowering::operand(0),
                           Lowering::result());
  }

  Value gradient(const Backward& backward, std::size_t /*operand*/) const override {
    const Value& x = backward.in[0];
    if (kind_ == Reducer::sum) return broadcast_like(backward.gradient, x);
    const Value chosen = cast(equal(x, backward.out), x.dtype());
    return chosen * (backward.gradient / make<Reduce>({chosen}, "sum", Reducer::sum, begin_, end_));
  }

 private:
  Reducer kind_;
  int begin_;
  int end_;
};

class Count final : public Builtin {
 public:
  Count(std::vector<int> axes, Index minus)
      : Builtin("count", {{"axes", axes}, {"minus", minus}}, {.data = 0}),
        axes_(std::move(axes)),
        minus_(minus) {}

  TensorType infer(const Operands& in) const override { return {in[0].dtype, {}}; }

  void infer_symbols(SymbolicOperands in, std::span<Symbolic> out) const override {
    Dim all = 1;
    for (const int axis : axes_) all = all * in[0].shape[resolve_axis(axis, in[0].rank())];
    if (out[0].dtype != boolean) out[0].elements = {greater_of(0, all - minus_)};
  }

  Kernel prepare(const KernelSetup& setup) const override {
    const auto write = [bits = element_bits(setup.out.dtype, count(setup.in[0].shape)),
                        bytes = setup.out.bytes()](const KernelCall& call) {
      std::memcpy(call.output_data(), &bits, bytes);
    };
    return {.compute = keep(setup, write), .cost = 1};
  }

  void lower(const KernelSetup& setup, Lowering& lowering) const override {
    lowering.add_elementwise(device::Fill{element_bits(setup.out.dtype, count(setup.in[0].shape))},
                             0);
  }

 private:
  Index count(const Shape& shape) const {
    Index all = 1;
    for (const int axis : axes_) all *= shape[axis];
    return std::max<Index>(0, all - minus_);
  }

  std::vector<int> axes_;
  Index minus_;
};

std::vector<int> sorted_axes(std::string_view name, const Arg& x, const Axes& axes) {
  std::vector<int> list = axes.list;
  for (int& axis : list) axis = axis_of(name, x, axis);
  std::ranges::sort(list);
  if (const auto twice = std::ranges::adjacent_find(list); twice != list.end()) {
    reject(name, x, make_error(Errc::invalid_argument, "axis {} is given twice", *twice));
  }
  return list;
}

Value drop_axes(Value x, const std::vector<int>& sorted) {
  for (const int axis : std::views::reverse(sorted)) x = squeeze(x, axis);
  return x;
}

Value reduce(std::string_view name, Reducer kind, const Arg& x, const Axes& axes, bool keep_dims) {
  const std::vector<int> list = sorted_axes(name, x, axes);
  Value result = x;
  for (std::size_t first = 0, last = 0; first < list.size(); first = ++last) {
    while (last + 1 < list.size() && list[last + 1] == list[last] + 1) ++last;
    result = make<Reduce>({Arg(result, x.where())}, name, kind, list[first], list[last] + 1);
  }
  return keep_dims ? result : drop_axes(result, list);
}

std::vector<int> first_axes(int count) {
  std::vector<int> axes(count);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

void check_floating_input(std::string_view name, const Arg& x) {
  try {
    detail::require_floating(x.type());
  } catch (const Error& error) {
    reject(name, x, error);
  }
}

}  // namespace

Value count_along(const Arg& x, std::vector<int> axes, Index minus) {
  return make<Count>({x}, std::move(axes), minus);
}

Value sum_like(const Arg& x, const Arg& like) {
  const int extra = x.rank() - like.rank();
  std::vector<int> axes = first_axes(extra);
  for (int axis = extra; axis < x.rank(); ++axis) {
    if (like.shape()[axis - extra] == 1 && x.shape()[axis] != 1) axes.push_back(axis);
  }
  // A batch of images is first summed within each image, which a row group can do while the image
  // is in cache.
  const bool by_image = x.rank() == 4 && extra == 3;
  const Arg summed = by_image ? Arg(sum(x, Axes{1, 2}, {.keep_dims = true}), x.where()) : x;
  Value result = drop_axes(sum(summed, axes, {.keep_dims = true}), first_axes(extra));
  for (int axis = 0; axis < like.rank(); ++axis) {
    if (like.shape()[axis] != any_dim) continue;
    result = make<Reduce>({result, like}, "sum_like", Reducer::sum, axis, axis + 1);
  }
  return result;
}

}  // namespace detail

using namespace detail;

Value sum(const Arg& x) { return sum(x, first_axes(x.rank())); }
Value mean(const Arg& x) { return mean(x, first_axes(x.rank())); }
Value max(const Arg& x) { return max(x, first_axes(x.rank())); }
Value min(const Arg& x) { return min(x, first_axes(x.rank())); }

Value sum(const Arg& x, const Axes& axes, ReduceOptions options) {
  return reduce("sum", Reducer::sum, x, axes, options.keep_dims);
}

Value max(const Arg& x, const Axes& axes, ReduceOptions options) {
  return reduce("max", Reducer::max, x, axes, options.keep_dims);
}

Value min(const Arg& x, const Axes& axes, ReduceOptions options) {
  return reduce("min", Reducer::min, x, axes, options.keep_dims);
}

Value mean(const Arg& x, const Axes& axes, ReduceOptions options) {
  check_floating_input("mean", x);
  if (is_half(x.dtype())) return rounded(mean(widened(x), axes, options), x.dtype());
  const Value total = sum(x, axes, options);
  return total / count_along(x, axes.list);
}

Value variance(const Arg& x, const Axes& axes, VarianceOptions options) {
  check_floating_input("variance", x);
  if (is_half(x.dtype())) return rounded(variance(widened(x), axes, options), x.dtype());
  const Value total =
      sum(square(x - mean(x, axes, {.keep_dims = true})), axes, {options.keep_dims});
  return total / count_along(x, axes.list, options.correction);
}

Value logsumexp(const Arg& x, const Axes& axes, ReduceOptions options) {
  check_floating_input("logsumexp", x);
  if (is_half(x.dtype())) return rounded(logsumexp(widened(x), axes, options), x.dtype());
  const Value top = stop_gradient(max(x, axes, {.keep_dims = true}));
  const Value shift = where(equal(abs(top), std::numeric_limits<double>::infinity()), 0, top);
  const Value result = log(sum(exp(x - shift), axes, {.keep_dims = true})) + shift;
  return options.keep_dims ? result : drop_axes(result, sorted_axes("logsumexp", x, axes));
}

}  // namespace troupe
