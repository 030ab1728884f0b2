#include <array>

#include "engine/graph/node.hpp"
#include "engine/ops/broadcast_kernel.hpp"
#include "engine/ops/half.hpp"
#include "engine/ops/internal.hpp"
#include "kernels/cpu/convert.hpp"

namespace troupe {
namespace detail {
namespace {

using kernels::Binary;
using kernels::Comparison;

template <std::size_t N>
kernels::Walk<N> walk_over_operands(const KernelSetup& setup) {
  std::array<kernels::Strides, N> all{};
  for (std::size_t i = 0; i < N; ++i)
    all[i] = broadcast_strides(setup.in[i].shape, setup.out.shape.rank());
  return {setup.out.shape.dims(), all};
}

class BinaryOp final : public Elementwise {
 public:
  BinaryOp(std::string_view name, Binary kind) : Elementwise(name), kind_(kind) {}

  Binary kind() const { return kind_; }

  TensorType infer(const Operands& in) const override {
    if (any_arithmetic(in.common_dtype()).binary(kind_) == nullptr) refuse_dtype(in[0]);
    return {in[0].dtype, broadcast(in[0].shape, in[1].shape)};
  }

  Kernel prepare(const KernelSetup& setup) const override {
    return broadcast_kernel(setup, arithmetic(setup).binary(kind_), std::make_index_sequence<2>{});
  }

  void lower(const KernelSetup& setup, Lowering& lowering) const override {
    lowering.add_elementwise(device::Zip{kind_, walk_over_operands<2>(setup)}, 2);
  }

  Dim infer_element(std::span<const Dim> in) const override {
    switch (kind_) {
      case Binary::add: return in[0] + in[1];
      case Binary::sub: return in[0] - in[1];
      case Binary::mul: return in[0] * in[1];
      case Binary::div: return quotient(in[0], in[1]);
      case Binary::maximum: return greater_of(in[0], in[1]);
      case Binary::minimum: return lesser(in[0], in[1]);
      default: return Dim::unknown();
    }
  }

  DirectCall direct_call(const KernelSetup& setup) const override {
    const Index size = setup.out.shape.size();
    const Index first = setup.in[0].shape.size();
    const Index second = setup.in[1].shape.size();
    // Integer division can fail, and a direct call must not.
    if (!is_floating(setup.out.dtype)) return {};
    if ((first != size && first != 1) || (second != size && second != 1)) return {};
    return {arithmetic(setup).binary(kind_), first == 1, second == 1};
  }

  Value gradient(const Backward& backward, std::size_t operand) const override {
    const Value full = broadcast_gradient(backward, operand);
    return full ? sum_like(full, backward.in[operand]) : full;
  }

 private:
  Value broadcast_gradient(const Backward& backward, std::size_t operand) const {
    const bool first = operand == 0;
    const Value& self = backward.in[operand];
    const Value& other = backward.in[1 - operand];
    const Value& dy = backward.gradient;
    switch (kind_) {
      case Binary::add: return dy;
      case Binary::sub: return first ? dy : -dy;
      case Binary::mul: return dy * other;
      case Binary::div: return first ? dy / other : -dy * (backward.out / self);
      case Binary::maximum:
      case Binary::minimum:
        return where(equal(self, other), dy / 2, where(equal(self, backward.out), dy, 0));
      case Binary::pow:
        // A zero exponent or base has a zero gradient, where the formulas give 0 * infinity.
        return first ? dy * other * pow(self, where(equal(other, 0), 1, other - 1))
                     : dy * backward.out * log(where(equal(other, 0), 1, other));
      case Binary::fmod: return first ? dy : dy * ((backward.out - other) / self);
      case Binary::leaky_relu:
        return where(greater(backward.in[0], 0), first ? Operand(dy) : Operand(0), dy * other);
      case Binary::relu_gate: return first ? relu_gate(dy, other) : Value();
      case Binary::tanh_gate: return first ? tanh_gate(dy, other) : dy * other * (-2 * self);
    }
    return {};
  }

  Binary kind_;
};

class Compare final : public Elementwise {
 public:
  Compare(std::string_view name, Comparison kind) : Elementwise(name), kind_(kind) {}

  HalfSupport half_support() const override { return HalfSupport::stored; }
  TensorType infer(const Operands& in) const override {
    in.common_dtype();
    return {boolean, broadcast(in[0].shape, in[1].shape)};
  }

  Kernel prepare(const KernelSetup& setup) const override {
    return broadcast_kernel(setup, kernels::compare(kind_, setup.in[0].dtype),
                            std::make_index_sequence<2>{});
  }

  void lower(const KernelSetup& setup, Lowering& lowering) const override {
    const device::Compare compare{kind_, walk_over_operands<2>(setup)};
    lowering.add({setup.in[0].dtype, setup.out.shape.size(), compare},
                 {Lowering::operand(0), Lowering::operand(1)});
  }

  Dim infer_element(std::span<const Dim> in) const override {
    const auto is_below = [](const Dim& a, const Dim& b) { return is_never_above(a + 1, b); };
    const auto verdict = [](bool holds, bool fails) {
      return holds || fails ? Dim(holds ? 1 : 0) : Dim::unknown();
    };
    const Dim& a = in[0];
    const Dim& b = in[1];
    switch (kind_) {
      case Comparison::less: return verdict(is_below(a, b), is_never_above(b, a));
      case Comparison::less_equal: return verdict(is_never_above(a, b), is_below(b, a));
      case Comparison::equal: return verdict(a == b, is_below(a, b) || is_below(b, a));
      case Comparison::not_equal: return verdict(is_below(a, b) || is_below(b, a), a == b);
    }
    return Dim::unknown();
  }

 private:
  Comparison kind_;
};

struct Where final : Elementwise {
  Where() : Elementwise("where") {}

  TensorType infer(const Operands& in) const override {
    if (in[0].dtype != boolean) fail(Errc::type_mismatch, "the condition is {}, not bool", in[0]);
    const std::array choices{in[1], in[2]};
    return {Operands(choices).common_dtype(),
            broadcast(in[0].shape, broadcast(in[1].shape, in[2].shape))};
  }

  Kernel prepare(const KernelSetup& setup) const override {
    return broadcast_kernel(setup, kernels::select(setup.out.dtype), std::make_index_sequence<3>{});
  }

  void lower(const KernelSetup& setup, Lowering& lowering) const override {
    lowering.add_elementwise(device::Select{walk_over_operands<3>(setup)}, 3);
  }

  Dim infer_element(std::span<const Dim> in) const override {
    if (in[0] == 1 || in[1] == in[2]) return in[1];
    return in[0] == 0 ? in[2] : Dim::unknown();
  }

  Value gradient(const Backward& backward, std::size_t operand) const override {
    const Value& condition = backward.in[0];
    const Value& dy = backward.gradient;
    return sum_like(operand == 1 ? where(condition, dy, 0) : where(condition, 0, dy),
                    backward.in[operand]);
  }
};

Value binary(std::string_view name, Binary kind, const Operand& a, const Operand& b) {
  const Arg* first = std::get_if<Arg>(&a.contents());
  const Arg* second = std::get_if<Arg>(&b.contents());
  // Beside f16 or bf16 a number stays in f32, so that `x / 100'000` is not a division by infinity.
  if (first != nullptr && second == nullptr && is_half(first->dtype()))
    return rounded(binary(name, kind, widened(*first), b), first->dtype());
  if (first == nullptr && second != nullptr && is_half(second->dtype()))
    return rounded(binary(name, kind, a, widened(*second)), second->dtype());
  return make<BinaryOp>(as_values(a, b), name, kind);
}

Value compare(std::string_view name, Comparison kind, const Operand& a, const Operand& b) {
  return make<Compare>(as_values(a, b), name, kind);
}

}  // namespace

Value relu_gate(const Arg& x, const Arg& gate) {
  return binary("relu_gate", Binary::relu_gate, x, gate);
}

Value tanh_gate(const Arg& x, const Arg& gate) {
  return binary("tanh_gate", Binary::tanh_gate, x, gate);
}

Value float_remainder(const Arg& a, const Arg& b) { return binary("fmod", Binary::fmod, a, b); }

bool is_binary(const Op& op, Binary kind) {
  const auto* binary_op = dynamic_cast<const BinaryOp*>(&op);
  return binary_op != nullptr && binary_op->kind() == kind;
}

}  // namespace detail

using namespace detail;

Value operator+(const Operand& a, const Operand& b) { return binary("add", Binary::add, a, b); }
Value operator-(const Operand& a, const Operand& b) { return binary("sub", Binary::sub, a, b); }
Value operator*(const Operand& a, const Operand& b) { return binary("mul", Binary::mul, a, b); }
Value operator/(const Operand& a, const Operand& b) { return binary("div", Binary::div, a, b); }

Value pow(const Operand& base, const Operand& exponent) {
  return binary("pow", Binary::pow, base, exponent);
}

Value leaky_relu(const Arg& x, double alpha) {
  return binary("leaky_relu", Binary::leaky_relu, x, alpha);
}

Value maximum(const Operand& a, const Operand& b) {
  return binary("maximum", Binary::maximum, a, b);
}
Value minimum(const Operand& a, const Operand& b) {
  return binary("minimum", Binary::minimum, a, b);
}
Value less(const Operand& a, const Operand& b) { return compare("less", Comparison::less, a, b); }
Value less_equal(const Operand& a, const Operand& b) {
  return compare("less_equal", Comparison::less_equal, a, b);
}
Value equal(const Operand& a, const Operand& b) {
  return compare("equal", Comparison::equal, a, b);
}
Value not_equal(const Operand& a, const Operand& b) {
  return compare("not_equal", Comparison::not_equal, a, b);
}

Value greater(const Operand& a, const Operand& b) { return less(b, a); }
Value greater_equal(const Operand& a, const Operand& b) { return less_equal(b, a); }

Value where(const Arg& condition, const Operand& a, const Operand& b) {
  DType dtype = f32;
  for (const Operand* choice : {&a, &b}) {
    if (const Arg* value = std::get_if<Arg>(&choice->contents())) dtype = value->dtype();
  }
  return make<Where>({condition, as_value(a, condition, dtype), as_value(b, condition, dtype)});
}

Value clip(const Arg& x, const Operand& low, const Operand& high) {
  // This uses `where`, because `maximum` and `minimum` would halve the gradient at the bounds.
  const Value raised = where(less(x, low), low, x);
  return where(greater(raised, high), high, raised);
}

}  // namespace troupe
