#include "engine/ops/cumulative.hpp"

#include <cmath>
#include <cstring>

#include "engine/ops/builtin.hpp"

namespace troupe::detail {
namespace {

template <class T>
void add_exponentials(kernels::Run a, kernels::Run b, void* y, Index count) {
  for (Index i = 0; i < count; ++i) {
    const T first = static_cast<const T*>(a.data)[i];
    const T second = static_cast<const T*>(b.data)[i];
    // The difference of two equal infinities would be NaN.
    const T gap = first == second ? 0 : std::abs(first - second);
    static_cast<T*>(y)[i] = std::max(first, second) + std::log1p(std::exp(-gap));
  }
}

Value backward_along(const Value& x, int axis) {
  return slice(x, {{axis, -1, std::numeric_limits<Index>::min(), -1}});
}

class Cumulative final : public Builtin {
 public:
  Cumulative(int axis, bool multiplies)
      : Builtin(multiplies ? "cumulative_product" : "cumulative_logsumexp", {{"axis", axis}}),
        axis_(axis),
        multiplies_(multiplies) {}

  TensorType infer(const Operands& in) const override {
    if (in[0].dtype == boolean) refuse_dtype(in[0]);
    if (!multiplies_) require_floating(in[0]);
    return in[0];
  }
  int kept_axis(SymbolicOperands /*in*/, OperandAxis from) const override {
    return from.axis == axis_ ? -1 : from.axis;
  }
  void infer_symbols(SymbolicOperands in, std::span<Symbolic> out) const override {
    out[0].shape = in[0].shape;
  }
  DeviceSupport device_support() const override { return DeviceSupport::none; }

  Kernel prepare(const KernelSetup& setup) const override {
    const kernels::Around shape = around(setup.out.shape, axis_, axis_ + 1);
    kernels::BinaryKernel combine =
        setup.out.dtype == f32 ? add_exponentials<float> : add_exponentials<double>;
    if (multiplies_) combine = arithmetic(setup).binary(kernels::Binary::mul);
    const auto accumulate = [=, bytes = shape.inner * size_of(setup.out.dtype)](
                                const KernelCall& call, Range lines) {
      for (Index line = lines.begin; line < lines.end; ++line) {
        const void* x = advance(call.input_data(0), line * shape.length * bytes);
        void* y = advance(call.output_data(), line * shape.length * bytes);
        std::memcpy(y, x, bytes);
        for (Index i = 1; i < shape.length; ++i)
          combine({advance(y, (i - 1) * bytes)}, {advance(x, i * bytes)}, advance(y, i * bytes),
                  shape.inner);
      }
    };
    return split(setup, shape.outer,
                 (multiplies_ ? 4 : 20) * static_cast<double>(setup.out.shape.size()), accumulate);
  }

  Value gradient(const Backward& backward, std::size_t /*operand*/) const override {
    return multiplies_ ? product_gradient(backward) : logsumexp_gradient(backward);
  }

 private:
  /// A factor's gradient is the sum of the later products without it. A product is divided by the
  /// factor to find that, so the first zero counts as 1 in its own products.
  Value product_gradient(const Backward& backward) const {
    const Value& x = backward.in[0];
    const auto later_sums = [&](const Value& products) {
      return backward_along(cumsum(backward_along(backward.gradient * products, axis_), axis_),
                            axis_);
    };
    const Value is_zero = equal(x, 0);
    const Value is_first_zero = minimum(is_zero, equal(cumsum(cast(is_zero, i64), axis_), 1));
    return where(is_first_zero, later_sums(cumulative_product(where(is_first_zero, 1, x), axis_)),
                 later_sums(backward.out) / where(is_zero, 1, x));
  }

  /// It is the sum of `gradient * exp(x - out)` over the later positions. That is taken in
  /// logarithms, so the gradient's positive and negative elements are summed apart.
  Value logsumexp_gradient(const Backward& backward) const {
    const auto part = [&](const Value& gradient) {
      const Value terms = where(greater(gradient, 0), log(gradient) - backward.out,
                                -std::numeric_limits<double>::infinity());
      return exp(backward.in[0] +
                 backward_along(cumulative_logsumexp(backward_along(terms, axis_), axis_), axis_));
    };
    return part(backward.gradient) - part(-backward.gradient);
  }

  int axis_;
  bool multiplies_;
};

}  // namespace

Value cumulative_product(const Arg& x, int axis) {
  return make<Cumulative>({x}, axis_of("cumulative_product", x, axis), true);
}

Value cumulative_logsumexp(const Arg& x, int axis) {
  return make<Cumulative>({x}, axis_of("cumulative_logsumexp", x, axis), false);
}

}  // namespace troupe::detail
