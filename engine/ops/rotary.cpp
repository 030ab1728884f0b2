#include "engine/ops/attention.hpp"
#include "engine/ops/tuple_op.hpp"

namespace troupe::detail {
namespace {

struct RotaryEmbedding final : Builtin {
  RotaryEmbedding() : Builtin("rotary_embedding") {}

  TensorType infer(const Operands& in) const override {
    require_floating(in[0]);
    const Index length = in[0].shape[-1];
    if (length % 2 != 0 || in[1].shape[-1] != length || in[2].shape[-1] != length) {
      fail(Errc::shape_mismatch, "the last axes of {}, {} and {} must have one known, even length",
           in[0], in[1], in[2]);
    }
    return {in.common_dtype(), broadcast(in[0].shape, broadcast(in[1].shape, in[2].shape))};
  }

  int kept_axis(SymbolicOperands in, OperandAxis from) const override {
    return from.axis == in[from.operand].rank() - 1 ? -1 : broadcast_axis(in, from);
  }

  RowSplit row_split(const KernelSetup& setup) const override {
    return broadcast_split(setup.in, setup.out, setup.out.shape.rank() - 1);
  }

  Kernel prepare(const KernelSetup& setup) const override {
    const int rank = setup.out.shape.rank();
    const Shape rows = sub_shape(setup.out.shape, 0, rank - 1);
    const auto strides_of = [&](std::size_t i) {
      return broadcast_strides(setup.in[i].shape, rank);
    };
    const kernels::Walk<3> walk(rows.dims(), {strides_of(0), strides_of(1), strides_of(2)});
    const auto rotate_rows = [walk, length = setup.out.shape[-1], bytes = size_of(setup.out.dtype),
                              rotate = arithmetic(setup).rotate](const KernelCall& call,
                                                                 Range range) {
      Index row = range.begin;
      walk.for_each_run(range, [&](const auto& at, Index count) {
        for (Index i = 0; i < count; ++i, ++row) {
          const auto operand = [&](std::size_t which) {
            return advance(call.input_data(which), (at[which] + (i * walk.step(which))) * bytes);
          };
          rotate(operand(0), operand(1), operand(2),
                 advance(call.output_data(), row * length * bytes), length);
        }
      });
    };
    return split(setup, rows.size(), 3 * memory_cost(setup.out.bytes()), rotate_rows);
  }

  DeviceSupport device_support() const override { return DeviceSupport::expansion; }

  std::vector<Value> expand(const std::vector<Value>& in) const override {
    const Index half = in[0].shape()[-1] / 2;
    const Value first = slice(in[0], {{.axis = -1, .end = half}});
    const Value second = slice(in[0], {{.axis = -1, .begin = half}});
    return {in[0] * in[1] + concat({-second, first}, -1) * in[2]};
  }

  std::function<Value(std::size_t)> gradient_rule(const Backward& backward) const override {
    return [all = gradients_of_expansion(*this, backward.in, {&backward.gradient, 1})](
               std::size_t operand) { return all[operand]; };
  }
};

}  // namespace

Value rotary_embedding(const Arg& x, const Arg& cos, const Arg& sin) {
  return make<RotaryEmbedding>({x, cos, sin});
}

}  // namespace troupe::detail
