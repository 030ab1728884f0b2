#include <numbers>

#include "engine/ops/builtin.hpp"
#include "engine/ops/internal.hpp"
#include "engine/ops/tuple_op.hpp"
#include "kernels/core/gelu.hpp"
#include "kernels/cpu/convert.hpp"

namespace troupe {
namespace detail {
namespace {

using kernels::Unary;

// In the order of `Unary`.
// clang-format off
constexpr std::array unary_names{
    "neg", "abs", "sign", "square", "relu", "exp", "expm1", "log", "log1p", "sqrt", "rsqrt",
    "reciprocal", "sin", "cos", "tanh", "sigmoid", "erf", "softplus", "gelu", "gelu_tanh", "silu",
    "gelu_derivative", "gelu_tanh_derivative", "silu_derivative", "floor", "ceil", "round", "tan",
    "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh"};
// clang-format on

Value normal_cdf(const Value& x) { return 0.5 * (1 + erf(x * kernels::gelu_erf_scale)); }

/// What the tanh form of GELU takes the sigmoid of.
Value gelu_argument(const Value& x) {
  return x * (kernels::gelu_linear + (kernels::gelu_cubic * square(x)));
}

/// The derivative of `x * sigmoid(u)`, where `du` is the derivative of `u`.
Value times_sigmoid_derivative(const Value& x, const Value& u, const Operand& du) {
  const Value s = sigmoid(u);
  return s + (x * s * (1 - s) * du);
}

Kernel map_kernel(const KernelSetup& setup, kernels::UnaryKernel kernel, double passes) {
  const Index from = size_of(setup.in[0].dtype);
  const Index to = size_of(setup.out.dtype);
  const Index size = setup.out.shape.size();
  return split(
      setup, size, passes * memory_cost(size * (from + to)),
      [=](const KernelCall& call, Range range) {
        kernel(advance(call.input_data(0), range.begin * from),
               advance(call.output_data(), range.begin * to), range.size());
      },
      element_grain);
}

class UnaryOp final : public Elementwise {
 public:
  explicit UnaryOp(Unary kind)
      : Elementwise(unary_names.at(static_cast<std::size_t>(kind))), kind_(kind) {}

  Unary kind() const { return kind_; }

  TensorType infer(const Operands& in) const override {
    if (any_arithmetic(in[0].dtype).unary(kind_) == nullptr) refuse_dtype(in[0]);
    return in[0];
  }

  Kernel prepare(const KernelSetup& setup) const override {
    return map_kernel(setup, arithmetic(setup).unary(kind_),
                      kind_ < Unary::exp ? 1 : (kind_ < Unary::floor ? 2 : 30));
  }

  void lower(const KernelSetup& /*setup*/, Lowering& lowering) const override {
    lowering.add_elementwise(device::Map{kind_}, 1);
  }

  Dim infer_element(std::span<const Dim> in) const override {
    if (kind_ == Unary::neg) return 0 - in[0];
    return kind_ == Unary::abs && in[0].is_never_negative() ? in[0] : Dim::unknown();
  }

  std::vector<Value> expand(const std::vector<Value>& in) const override {
    const Value& x = in[0];
    switch (kind_) {
      case Unary::gelu: return {x * normal_cdf(x)};
      case Unary::gelu_tanh: return {x * sigmoid(gelu_argument(x))};
      case Unary::silu: return {x * sigmoid(x)};
      case Unary::gelu_derivative:
        return {normal_cdf(x) + (x * kernels::normal_peak * exp(-0.5 * square(x)))};
      case Unary::gelu_tanh_derivative:
        return {times_sigmoid_derivative(
            x, gelu_argument(x), kernels::gelu_linear + (3 * kernels::gelu_cubic * square(x)))};
      case Unary::silu_derivative: return {times_sigmoid_derivative(x, x, 1)};
      default: return Builtin::expand(in);
    }
  }

  Value gradient(const Backward& backward, std::size_t /*operand*/) const override {
    const Value& x = backward.in[0];
    const Value& y = backward.out;
    const Value& dy = backward.gradient;
    switch (kind_) {
      case Unary::neg: return -dy;
      case Unary::abs: return dy * sign(x);
      case Unary::sign:
      case Unary::floor:
      case Unary::ceil:
      case Unary::round: break;
      case Unary::square: return dy * (2 * x);
      case Unary::relu: return relu_gate(dy, y);
      case Unary::exp: return dy * y;
      case Unary::expm1: return dy * exp(x);
      case Unary::log: return dy / x;
      case Unary::log1p: return dy / (1 + x);
      case Unary::sqrt: return dy / (2 * y);
      case Unary::rsqrt: return dy * (-0.5 * y / x);
      case Unary::reciprocal: return -dy * square(y);
      case Unary::sin: return dy * cos(x);
      case Unary::cos: return -dy * sin(x);
      case Unary::tanh: return tanh_gate(dy, y);
      case Unary::sigmoid: return dy * (y * (1 - y));
      case Unary::erf: return dy * (2 * std::numbers::inv_sqrtpi * exp(-square(x)));
      case Unary::softplus: return dy * sigmoid(x);
      case Unary::gelu: return dy * apply_unary(Unary::gelu_derivative, x);
      case Unary::gelu_tanh: return dy * apply_unary(Unary::gelu_tanh_derivative, x);
      case Unary::silu: return dy * apply_unary(Unary::silu_derivative, x);
      case Unary::gelu_derivative:
      case Unary::gelu_tanh_derivative:
      case Unary::silu_derivative: return gradients_of_expansion(*this, {x}, {&dy, 1})[0];
      case Unary::tan: return dy * (1 + square(y));
      case Unary::asin: return dy * rsqrt(1 - square(x));
      case Unary::acos: return -dy * rsqrt(1 - square(x));
      case Unary::atan: return dy / (1 + square(x));
      case Unary::sinh: return dy * apply_unary(Unary::cosh, x);
      case Unary::cosh: return dy * apply_unary(Unary::sinh, x);
      case Unary::asinh: return dy * rsqrt(square(x) + 1);
      case Unary::acosh: return dy * rsqrt(square(x) - 1);
      case Unary::atanh: return dy / (1 - square(x));
    }
    return {};
  }

 private:
  Unary kind_;
};

class Cast final : public Elementwise {
 public:
  explicit Cast(DType dtype, bool is_implicit = false)
      : Elementwise("cast", {{"dtype", dtype}}), dtype_(dtype), is_implicit_(is_implicit) {}

  bool is_implicit() const { return is_implicit_; }
  HalfSupport half_support() const override { return HalfSupport::stored; }

  TensorType infer(const Operands& in) const override { return {dtype_, in[0].shape}; }
  Kernel prepare(const KernelSetup& setup) const override {
    const DType from = setup.in[0].dtype;
    const kernels::UnaryKernel fast =
        kernels::arithmetic(setup.context->isa, dtype_ == f64 ? f64 : f32).cast(from, dtype_);
    return map_kernel(setup, fast != nullptr ? fast : kernels::cast(from, dtype_), 1);
  }

  void lower(const KernelSetup& setup, Lowering& lowering) const override {
    lowering.add({setup.in[0].dtype, setup.out.shape.size(), device::Convert{dtype_}},
                 {Lowering::operand(0)});
  }

  // A length that passes through i32 is taken to fit in it.
  Dim infer_element(std::span<const Dim> in) const override {
    if (dtype_ != boolean || in[0] == 0) return in[0];
    return is_never_above(1, in[0]) ? 1 : Dim::unknown();
  }

  Value gradient(const Backward& backward, std::size_t /*operand*/) const override {
    return cast(backward.gradient, backward.in[0].dtype());
  }

 private:
  DType dtype_;
  bool is_implicit_;
};

}  // namespace

Value apply_unary(Unary kind, const Arg& x) { return make<UnaryOp>({x}, kind); }

Value implicit_cast(const Arg& x, DType dtype) { return make<Cast>({x}, dtype, true); }

bool is_implicit_cast(const Op& op) {
  const auto* cast = dynamic_cast<const Cast*>(&op);
  return cast != nullptr && cast->is_implicit();
}

std::optional<Unary> as_unary(const Op& op) {
  const auto* unary = dynamic_cast<const UnaryOp*>(&op);
  return unary != nullptr ? std::optional(unary->kind()) : std::nullopt;
}

}  // namespace detail

using namespace detail;

Value operator-(const Arg& x) { return apply_unary(Unary::neg, x); }
Value abs(const Arg& x) { return apply_unary(Unary::abs, x); }
Value sign(const Arg& x) { return apply_unary(Unary::sign, x); }
Value square(const Arg& x) { return apply_unary(Unary::square, x); }
Value relu(const Arg& x) { return apply_unary(Unary::relu, x); }
Value exp(const Arg& x) { return apply_unary(Unary::exp, x); }
Value expm1(const Arg& x) { return apply_unary(Unary::expm1, x); }
Value log(const Arg& x) { return apply_unary(Unary::log, x); }
Value log1p(const Arg& x) { return apply_unary(Unary::log1p, x); }
Value sqrt(const Arg& x) { return apply_unary(Unary::sqrt, x); }
Value rsqrt(const Arg& x) { return apply_unary(Unary::rsqrt, x); }
Value reciprocal(const Arg& x) { return apply_unary(Unary::reciprocal, x); }
Value sin(const Arg& x) { return apply_unary(Unary::sin, x); }
Value cos(const Arg& x) { return apply_unary(Unary::cos, x); }
Value tanh(const Arg& x) { return apply_unary(Unary::tanh, x); }
Value erf(const Arg& x) { return apply_unary(Unary::erf, x); }
Value sigmoid(const Arg& x) { return apply_unary(Unary::sigmoid, x); }
Value softplus(const Arg& x) { return apply_unary(Unary::softplus, x); }
Value gelu(const Arg& x) { return apply_unary(Unary::gelu, x); }
Value gelu_tanh(const Arg& x) { return apply_unary(Unary::gelu_tanh, x); }
Value silu(const Arg& x) { return apply_unary(Unary::silu, x); }

Value cast(const Arg& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  return make<Cast>({x}, dtype);
}

Value elu(const Arg& x, double alpha) {
  const Value positive = greater(x, 0);
  // The branch not taken must stay finite, or its zero gradient would become NaN.
  return where(positive, x, alpha * expm1(where(positive, 0, x)));
}

}  // namespace troupe
