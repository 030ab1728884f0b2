#include <numbers>

#include "engine/ops/builtin.hpp"
#include "engine/ops/internal.hpp"
#include "kernels/cpu/convert.hpp"

namespace troupe {
namespace detail {
namespace {

using kernels::Unary;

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

class UnaryOp final : public Builtin {
 public:
  UnaryOp(std::string_view name, Unary kind) : Builtin(name), kind_(kind) {}

  Unary kind() const { return kind_; }

  TensorType infer(const Operands& in) const override {
    if (any_arithmetic(in[0].dtype).unary(kind_) == nullptr) refuse_dtype(in[0]);
    return in[0];
  }

  Kernel prepare(const KernelSetup& setup) const override {
    return map_kernel(setup, arithmetic(setup).unary(kind_), kind_ < Unary::exp ? 1 : 2);
  }

  Value gradient(const Backward& backward, std::size_t /*operand*/) const override {
    const Value& x = backward.in[0];
    const Value& y = backward.out;
    const Value& dy = backward.gradient;
    switch (kind_) {
      case Unary::neg: return -dy;
      case Unary::abs: return dy * sign(x);
      case Unary::sign: break;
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
    }
    return {};
  }

 private:
  Unary kind_;
};

class Cast final : public Builtin {
 public:
  explicit Cast(DType dtype) : Builtin("cast", std::string(to_string(dtype))), dtype_(dtype) {}

  TensorType infer(const Operands& in) const override { return {dtype_, in[0].shape}; }
  Kernel prepare(const KernelSetup& setup) const override {
    return map_kernel(setup, kernels::cast(setup.in[0].dtype, dtype_), 1);
  }
  Value gradient(const Backward& backward, std::size_t /*operand*/) const override {
    return cast(backward.gradient, backward.in[0].dtype());
  }

 private:
  DType dtype_;
};

}  // namespace

std::optional<Unary> as_unary(const Op& op) {
  const auto* unary = dynamic_cast<const UnaryOp*>(&op);
  return unary != nullptr ? std::optional(unary->kind()) : std::nullopt;
}

}  // namespace detail

using namespace detail;

Value operator-(const Arg& x) { return make<UnaryOp>({x}, "neg", Unary::neg); }
Value abs(const Arg& x) { return make<UnaryOp>({x}, "abs", Unary::abs); }
Value sign(const Arg& x) { return make<UnaryOp>({x}, "sign", Unary::sign); }
Value square(const Arg& x) { return make<UnaryOp>({x}, "square", Unary::square); }
Value relu(const Arg& x) { return make<UnaryOp>({x}, "relu", Unary::relu); }
Value exp(const Arg& x) { return make<UnaryOp>({x}, "exp", Unary::exp); }
Value expm1(const Arg& x) { return make<UnaryOp>({x}, "expm1", Unary::expm1); }
Value log(const Arg& x) { return make<UnaryOp>({x}, "log", Unary::log); }
Value log1p(const Arg& x) { return make<UnaryOp>({x}, "log1p", Unary::log1p); }
Value sqrt(const Arg& x) { return make<UnaryOp>({x}, "sqrt", Unary::sqrt); }
Value rsqrt(const Arg& x) { return make<UnaryOp>({x}, "rsqrt", Unary::rsqrt); }
Value reciprocal(const Arg& x) { return make<UnaryOp>({x}, "reciprocal", Unary::reciprocal); }
Value sin(const Arg& x) { return make<UnaryOp>({x}, "sin", Unary::sin); }
Value cos(const Arg& x) { return make<UnaryOp>({x}, "cos", Unary::cos); }
Value tanh(const Arg& x) { return make<UnaryOp>({x}, "tanh", Unary::tanh); }
Value erf(const Arg& x) { return make<UnaryOp>({x}, "erf", Unary::erf); }
Value sigmoid(const Arg& x) { return make<UnaryOp>({x}, "sigmoid", Unary::sigmoid); }
Value softplus(const Arg& x) { return make<UnaryOp>({x}, "softplus", Unary::softplus); }

Value cast(const Arg& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  return make<Cast>({x}, dtype);
}

Value silu(const Arg& x) { return x * sigmoid(x); }
Value leaky_relu(const Arg& x, double alpha) { return where(greater(x, 0), x, x * alpha); }
Value gelu(const Arg& x) { return x * 0.5 * (1 + erf(x * (std::numbers::sqrt2 / 2))); }

Value elu(const Arg& x, double alpha) {
  const Value positive = greater(x, 0);
  // The branch not taken must stay finite, or its zero gradient would become NaN.
  return where(positive, x, alpha * expm1(where(positive, 0, x)));
}

Value gelu_tanh(const Arg& x) {
  // (1 + tanh(u)) / 2 is sigmoid(2u), which saturates to exactly 0 and 1.
  constexpr double scale = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return x * sigmoid(x * scale * (1 + 0.044715 * square(x)));
}

}  // namespace troupe
