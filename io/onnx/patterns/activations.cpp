#include <array>
#include <numbers>

#include "engine/ops/builtin.hpp"
#include "io/onnx/patterns/patterns.hpp"

// Exporters group the constants of an activation in many ways, so the patterns compare polynomials.
namespace troupe::detail::onnx {
namespace {

/// The coefficients of 1, x, x^2 and x^3.
using Cubic = std::array<double, 4>;

std::optional<Cubic> cubic_product(const Cubic& a, const Cubic& b) {
  Cubic product{};
  for (std::size_t i = 0; i < a.size(); ++i) {
    for (std::size_t j = 0; j < b.size(); ++j) {
      if (a[i] == 0 || b[j] == 0) continue;
      if (i + j >= product.size()) return {};
      product[i + j] += a[i] * b[j];
    }
  }
  return product;
}

std::optional<Cubic> as_cubic(const Term& term, const Term& x, int depth = 5) {
  if (const std::optional<double> number = term.number()) return Cubic{*number};
  const auto [core, factor] = Scaled(term);
  if (core == x) return Cubic{0, factor};
  if (depth == 0 || !(core.is("add") || core.is("mul") || core.is("square") || core.is("pow")))
    return {};
  std::optional<Cubic> a = as_cubic(core[0], x, depth - 1);
  const std::optional<Cubic> b = !a || core.is("square") ? a : as_cubic(core[1], x, depth - 1);
  if (!b) return {};
  if (core.is("add")) {
    std::ranges::transform(*a, *b, a->begin(), std::plus());
  } else if (core.is("pow")) {
    const std::optional<Cubic> square = *b == Cubic{3} ? cubic_product(*a, *a) : std::nullopt;
    a = square ? cubic_product(*square, *a) : std::nullopt;
  } else {
    a = cubic_product(*a, *b);
  }
  return a ? cubic_product(*a, {factor}) : std::nullopt;
}

/// The activation that equals `factor * x * gate`, or null.
Value gated(double factor, const Term& x, const Term& gate, DType dtype) {
  const auto are_about = [&](const std::optional<Cubic>& found, const Cubic& wanted) {
    return found && std::ranges::equal(*found, wanted,
                                       [&](double a, double b) { return is_about(a, b, dtype); });
  };
  // The activation's operand is `slope * x`.
  const auto operand = [&](double slope) {
    return is_about(slope, 1, dtype) ? x.value() : x.value() * slope;
  };
  if (gate.is("sigmoid"))
    return are_about(as_cubic(gate[0], x), {0, factor}) ? silu(operand(factor)) : Value();
  for (const auto& [constant, other] : either_order(gate, "add")) {
    const auto [curve, weight] = Scaled(other);
    if (!(curve.is("erf") || curve.is("tanh")) || constant.number() != weight) continue;
    const double slope = 2 * factor * weight;
    const std::optional<Cubic> argument = as_cubic(curve[0], x);
    if (curve.is("erf") && are_about(argument, {0, slope / std::numbers::sqrt2}))
      return gelu(operand(slope));
    const double linear = slope * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
    if (curve.is("tanh") && are_about(argument, {0, linear, 0, 0.044715 * linear * slope * slope}))
      return gelu_tanh(operand(slope));
  }
  return {};
}

}  // namespace

Value as_activation(const Term& result, DType dtype) {
  const Scaled product(result);
  for (const auto& [a, b] : either_order(product.term, "mul")) {
    const Scaled x(a);
    const Scaled gate(b);
    if (Value found = gated(product.factor * x.factor * gate.factor, x.term, gate.term, dtype))
      return found;
  }
  return {};
}

}  // namespace troupe::detail::onnx
