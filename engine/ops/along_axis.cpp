#include <numeric>

#include "engine/ops/builtin.hpp"
#include "engine/ops/internal.hpp"
#include "engine/ops/size.hpp"
#include "kernels/cpu/indexing.hpp"

// Ops that go along one axis: argmax, top-k, cumulative sums and softmax.
namespace troupe {
namespace detail {
namespace {

class Argmax final : public Builtin {
 public:
  explicit Argmax(int axis) : Builtin("argmax", {{"axis", axis}}), axis_(axis) {}

  HalfSupport half_support() const override { return HalfSupport::stored; }
  TensorType infer(const Operands& in) const override {
    if (in[0].shape[axis_] == 0) fail(Errc::shape_mismatch, "axis {} of {} is empty", axis_, in[0]);
    return {i64, with_dim(in[0].shape, axis_, 1)};
  }

  int kept_axis(SymbolicOperands /*in*/, OperandAxis from) const override {
    return from.axis == axis_ ? -1 : from.axis;
  }

  Kernel prepare(const KernelSetup& setup) const override {
    const TensorType& x = setup.in[0];
    return split(setup, setup.out.shape.size(), static_cast<double>(x.shape.size()),
                 [dtype = x.dtype, shape = around(x.shape, axis_, axis_ + 1)](
                     const KernelCall& call, Range range) {
                   kernels::argmax(dtype, call.input_data(0),
                                   static_cast<Index*>(call.output_data()), shape, range);
                 });
  }

  void lower(const KernelSetup& setup, Lowering& lowering) const override {
    const device::Argmax argmax{around(setup.in[0].shape, axis_, axis_ + 1)};
    lowering.add({setup.in[0].dtype, setup.out.shape.size(), argmax}, {Lowering::operand(0)});
  }

 private:
  int axis_;
};

/// If it is not given a count, the count is its second operand.
class TopPositions final : public Builtin {
 public:
  TopPositions(int axis, std::optional<Index> count, bool largest)
      : Builtin("top_positions",
                {{"axis", axis}, {"count", count.value_or(-1)}, {"largest", largest}},
                {.data = 1, .sizes = count ? 0U : 1U}),
        axis_(axis),
        count_(count),
        largest_(largest) {}

  HalfSupport half_support() const override { return HalfSupport::stored; }
  TensorType infer(const Operands& in) const override {
    std::optional<Index> count = count_;
    if (const auto given = count ? std::nullopt : in.sizes(1)) count = given->front();
    const Index length = in[0].shape[axis_];
    if (count && (*count < 0 || (length != any_dim && *count > length)))
      fail(Errc::shape_mismatch, "axis {} of {} has no {} elements", axis_, in[0], *count);
    return {i64, with_dim(in[0].shape, axis_, count.value_or(any_dim))};
  }

  int kept_axis(SymbolicOperands /*in*/, OperandAxis from) const override {
    return from.axis == axis_ ? -1 : from.axis;
  }
  void infer_symbols(SymbolicOperands in, std::span<Symbolic> out) const override {
    if (!count_) out[0].shape[axis_] = broadcast_elements(in[1], {}).front();
  }
  DeviceSupport device_support() const override { return DeviceSupport::none; }

  Kernel prepare(const KernelSetup& setup) const override {
    const TensorType& x = setup.in[0];
    const kernels::Around shape = around(x.shape, axis_, axis_ + 1);
    Kernel kernel =
        split(setup, shape.outer * shape.inner, 10 * static_cast<double>(x.shape.size()),
              [this, shape, dtype = x.dtype, count = setup.out.shape[axis_]](const KernelCall& call,
                                                                             Range lines) {
                kernels::top_positions(dtype, call.input_data(0),
                                       static_cast<Index*>(call.output_data()), shape, count,
                                       largest_, lines, static_cast<Index*>(call.scratch()));
              });
    kernel.scratch_bytes = shape.length * size_of(i64);
    return kernel;
  }

 private:
  int axis_;
  std::optional<Index> count_;
  bool largest_;
};

class CumulativeSum final : public Builtin {
 public:
  CumulativeSum(int axis, bool reverse)
      : Builtin("cumsum", {{"axis", axis}, {"reverse", reverse}}), axis_(axis), reverse_(reverse) {}

  TensorType infer(const Operands& in) const override {
    if (in[0].dtype == boolean) refuse_dtype(in[0]);
    return in[0];
  }

  int kept_axis(SymbolicOperands /*in*/, OperandAxis from) const override {
    return from.axis == axis_ ? -1 : from.axis;
  }
  void infer_symbols(SymbolicOperands in, std::span<Symbolic> out) const override {
    out[0].shape = in[0].shape;
  }

  Kernel prepare(const KernelSetup& setup) const override {
    const kernels::Around shape = around(setup.out.shape, axis_, axis_ + 1);
    return split(
        setup, shape.outer, static_cast<double>(setup.out.shape.size()),
        [shape, dtype = setup.out.dtype, reverse = reverse_](const KernelCall& call, Range range) {
          const Index first = range.begin * shape.length * shape.inner * size_of(dtype);
          kernels::cumulative_sum(dtype, advance(call.input_data(0), first),
                                  advance(call.output_data(), first),
                                  {range.size(), shape.length, shape.inner}, reverse);
        });
  }

  void lower(const KernelSetup& setup, Lowering& lowering) const override {
    const kernels::Around shape = around(setup.out.shape, axis_, axis_ + 1);
    lowering.add({setup.out.dtype, shape.outer * shape.inner, device::RunningSum{shape, reverse_}},
                 {Lowering::operand(0)});
  }

  Value gradient(const Backward& backward, std::size_t /*operand*/) const override {
    return make<CumulativeSum>({backward.gradient}, axis_, !reverse_);
  }

 private:
  int axis_;
  bool reverse_;
};

/// Works on the last axis. `softmax_along` transposes any other axis to the end.
class Softmax final : public Builtin {
 public:
  explicit Softmax(bool logarithm)
      : Builtin(logarithm ? "log_softmax" : "softmax"), logarithm_(logarithm) {}

  TensorType infer(const Operands& in) const override {
    require_floating(in[0]);
    return in[0];
  }

  int kept_axis(SymbolicOperands in, OperandAxis from) const override {
    return from.axis == in[0].rank() - 1 ? -1 : from.axis;
  }
  void infer_symbols(SymbolicOperands in, std::span<Symbolic> out) const override {
    out[0].shape = in[0].shape;
  }

  RowSplit row_split(const KernelSetup& setup) const override {
    return broadcast_split(setup.in, setup.out, setup.out.shape.rank() - 1);
  }

  Kernel prepare(const KernelSetup& setup) const override {
    const Index length = setup.out.shape[-1];
    const Index rows = setup.out.shape.size() / length;
    const Index row_bytes = length * size_of(setup.out.dtype);
    return split(setup, rows, static_cast<double>(rows * (30 + length)),
                 [=, kernel = arithmetic(setup).softmax, logarithm = logarithm_](
                     const KernelCall& call, Range range) {
                   kernel(advance(call.input_data(0), range.begin * row_bytes),
                          advance(call.output_data(), range.begin * row_bytes), range.size(),
                          length, logarithm);
                 });
  }

  void lower(const KernelSetup& setup, Lowering& lowering) const override {
    const Index length = setup.out.shape[-1];
    const kernels::Around rows{setup.out.shape.size() / length, length, 1};
    std::vector in{Lowering::operand(0)};
    if (length > device::Softmax::short_row) {
      in = {in[0], lowering.scratch(rows.outer), lowering.scratch(rows.outer)};
      lowering.add_reduction(kernels::Reducer::max, rows, in[0], in[1]);
      lowering.add_reduction(kernels::Reducer::sum, rows, in[0], in[2], in[1]);
    }
    lowering.add({setup.out.dtype, setup.out.shape.size(), device::Softmax{length, logarithm_}},
                 std::move(in));
  }

  Value gradient(const Backward& backward, std::size_t /*operand*/) const override {
    const Value& y = backward.out;
    const Value& dy = backward.gradient;
    if (logarithm_) return dy - exp(y) * sum(dy, -1, {.keep_dims = true});
    return y * (dy - sum(dy * y, -1, {.keep_dims = true}));
  }

 private:
  bool logarithm_;
};

Value softmax_along(const Arg& x, int axis, bool logarithm) {
  const int resolved = axis_of("softmax", x, axis);
  if (resolved == x.rank() - 1) return make<Softmax>({x}, logarithm);
  std::vector<int> swapped(x.rank());
  std::iota(swapped.begin(), swapped.end(), 0);
  std::swap(swapped[resolved], swapped.back());
  return transpose(make<Softmax>({transpose(x, swapped)}, logarithm), swapped);
}

}  // namespace

Value top_positions(const Arg& x, int axis, const Size& count, bool largest) {
  const int at = axis_of("top_positions", x, axis);
  if (count.is_number()) return make<TopPositions>({x}, at, count.number(), largest);
  return make<TopPositions>({x, count.value(x)}, at, std::nullopt, largest);
}

}  // namespace detail

using namespace detail;

Value argmax(const Arg& x, int axis, ReduceOptions options) {
  const Value kept = make<Argmax>({x}, axis_of("argmax", x, axis));
  return options.keep_dims ? kept : squeeze(kept, axis);
}

Value cumsum(const Arg& x, int axis) {
  return make<CumulativeSum>({x}, axis_of("cumsum", x, axis), false);
}

Value softmax(const Arg& x, int axis) { return softmax_along(x, axis, false); }
Value log_softmax(const Arg& x, int axis) { return softmax_along(x, axis, true); }

}  // namespace troupe
