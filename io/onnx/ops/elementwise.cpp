#include <boost/algorithm/string/predicate.hpp>
#include "engine/ops/half.hpp"

#include "engine/ops/internal.hpp"
#include "engine/ops/view.hpp"
#include "io/onnx/format.hpp"
#include "io/onnx/parameters.hpp"

namespace troupe::detail::onnx {
namespace {

using kernels::Unary;

constexpr double infinity = std::numeric_limits<double>::infinity();

// The importer applies these attributes of opsets 1 to 6.
constexpr std::string_view old_broadcasting = "axis broadcast";

Value bounded(const Value& x, const Operand& low, const Operand& high) {
  return minimum(maximum(x, low), high);
}

/// A large integer exponent rounds to an even number in floating point, so the result's sign is
/// worked out from the integer.
Value power_by_integer(const Value& x, const Value& exponent) {
  const Value y = pow(x, cast_unrounded(exponent, x.dtype()));
  const Value is_odd = not_equal(exponent / 2 * 2, exponent);
  return where(minimum(is_odd, minimum(less(x, 0), greater(y, 0))), -y, y);
}

Value power_of_integer(const Value& x, const Value& exponent) {
  const Value base = cast(x, i64);
  const Value whole = cast(exponent, i64);
  if (!is_floating(exponent.dtype())) return cast(pow(base, whole), x.dtype());
  const Value is_exact = minimum(equal(cast(whole, exponent.dtype()), exponent), greater(whole, 0));
  // A root that is a whole number may be computed as slightly less, and the cast would then round
  // it down. So a result that close to an integer is rounded to it.
  const Value real = pow(cast(x, f64), cast(exponent, f64));
  const Value nearest = apply_unary(Unary::round, real);
  const Value root = where(less(abs(real - nearest), abs(real) * 1e-14), nearest, real);
  return where(is_exact, cast(pow(base, maximum(whole, 0)), x.dtype()), cast(root, x.dtype()));
}

Value power(const Call& call) {
  const Value x = call[0];
  if (call[1].rank() == 0 && call.known(call[1])) {
    const double exponent = call.real(1);
    if (exponent == 2) return square(x);
    if (exponent == 3) return square(x) * x;
    if (exponent == 0.5 && is_floating(x.dtype())) return sqrt(x);
  }
  if (!is_floating(x.dtype())) return power_of_integer(x, call[1]);
  return is_floating(call[1].dtype()) ? pow(x, cast_unrounded(call[1], x.dtype()))
                                      : power_by_integer(x, call[1]);
}

Value modulo(const Call& call) {
  const Value a = call[0];
  const Value b = call[1];
  Value rest = is_floating(a.dtype()) ? float_remainder(a, b) : a - a / b * b;
  if (call.integer("fmod", 0) != 0) return rest;
  // The result has the sign of `b`, even if it is a zero of floating point.
  const Value zero = is_floating(a.dtype()) ? sign(b) * 0 : rest;
  return where(equal(rest, 0), zero, where(not_equal(less(rest, 0), less(b, 0)), rest + b, rest));
}

Value clipped(const Call& call) {
  Value x = call[0];
  if (call.find("min") != nullptr) x = maximum(x, call.real("min", 0));
  if (call.find("max") != nullptr) x = minimum(x, call.real("max", 0));
  if (call.has(1)) x = maximum(x, call[1]);
  return call.has(2) ? minimum(x, call[2]) : x;
}

Value is_infinite(const Call& call) {
  Value found = filled_like(call[0], boolean, 0);
  if (call.integer("detect_positive", 1) != 0) found = maximum(found, equal(call[0], infinity));
  if (call.integer("detect_negative", 1) != 0) found = maximum(found, equal(call[0], -infinity));
  return found;
}

/// This is not written as `alpha * elu(x / alpha)`, because a negative `alpha` would swap that
/// formula's two branches.
Value celu(const Call& call) {
  const double alpha = call.real("alpha", 1);
  const Value positive = greater(call[0], 0);
  return where(positive, call[0], alpha * expm1(where(positive, 0, call[0]) / alpha));
}

/// Before opset 6 the type is given by its name, in capitals.
DType target_of_cast(const Call& call) {
  const Attribute* to = call.find("to");
  if (to == nullptr || to->texts.empty()) return checked_dtype(call.integer("to", 0));
  const auto* named = std::ranges::find_if(
      type_names, [&](std::string_view name) { return boost::iequals(name, to->texts[0]); });
  require(named != type_names.end(), "it names no element type");
  return checked_dtype(named - type_names.begin());
}

Value gelu_as_chosen(const Call& call) {
  return call.choice("approximate", {"none", "tanh"}) == "none" ? gelu(call[0])
                                                                : gelu_tanh(call[0]);
}

Value swish(const Call& call) {
  const double alpha = call.real("alpha", 1);
  return alpha == 1 ? silu(call[0]) : call[0] * sigmoid(call[0] * alpha);
}

Value gated(const Call& call, const Value& gate) {
  return gate * require_same_shape("gate", call[1], gate);
}

Value shrunk(const Call& call) {
  const Value x = call[0];
  const double limit = call.real("lambd", 0.5);
  const double bias = call.real("bias", 0);
  return where(less(x, -limit), x + bias, where(greater(x, limit), x - bias, 0));
}

Value combined(const Call& call, Value (*combine)(const Operand&, const Operand&)) {
  Value total;
  for (const Value& x : call.all()) total = total ? combine(total, x) : x;
  return total;
}

using Formula = Value (*)(const Call&);

Converter each(std::function<Value(const Call&)> formula, std::string_view attributes = "",
               std::size_t first_untrained = Converter::all_trained) {
  return {[formula = std::move(formula)](const Call& call) -> Results { return {formula(call)}; },
          attributes, first_untrained, true};
}

void add_activations(Converters& all) {
  // clang-format off
  const std::initializer_list<std::tuple<std::string_view, std::string_view, Formula>> formulas{
      {"Celu", "alpha", celu},
      {"Elu", "alpha", [](const Call& c) { return elu(c[0], c.real("alpha", 1)); }},
      {"GeGLU", "approximate", [](const Call& c) { return gated(c, gelu_as_chosen(c)); }},
      {"Gelu", "approximate", gelu_as_chosen},
      {"HardSigmoid", "alpha beta", [](const Call& c) {
         return bounded(c[0] * c.real("alpha", 0.2) + c.real("beta", 0.5), 0, 1); }},
      {"HardSwish", "", [](const Call& c) { return c[0] * bounded(c[0] / 6 + 0.5, 0, 1); }},
      {"LeakyRelu", "alpha", [](const Call& c) { return leaky_relu(c[0], c.real("alpha", 0.01)); }},
      {"Mish", "", [](const Call& c) { return c[0] * tanh(softplus(c[0])); }},
      {"PRelu", "", [](const Call& c) { return where(less(c[0], 0), c[0] * c[1], c[0]); }},
      {"Selu", "alpha gamma", [](const Call& c) {
         return c.real("gamma", 1.0507009873554805) * elu(c[0], c.real("alpha", 1.6732632423543772)); }},
      {"Shrink", "bias lambd", shrunk},
      {"Softsign", "", [](const Call& c) { return c[0] / (abs(c[0]) + 1); }},
      {"SwiGLU", "alpha", [](const Call& c) { return gated(c, swish(c)); }},
      {"Swish", "alpha", swish},
      {"ThresholdedRelu", "alpha", [](const Call& c) {
         return where(greater(c[0], c.real("alpha", 1)), c[0], 0); }}};
  // clang-format on
  for (const auto& [name, attributes, formula] : formulas) all[name] = each(formula, attributes);
}

}  // namespace

void add_elementwise(Converters& all) {
  // clang-format off
  const std::initializer_list<std::pair<std::string_view, Unary>> unaries{
      {"Abs", Unary::abs}, {"Acos", Unary::acos}, {"Acosh", Unary::acosh}, {"Asin", Unary::asin},
      {"Asinh", Unary::asinh}, {"Atan", Unary::atan}, {"Atanh", Unary::atanh},
      {"Ceil", Unary::ceil}, {"Cos", Unary::cos}, {"Cosh", Unary::cosh}, {"Erf", Unary::erf},
      {"Exp", Unary::exp}, {"Expm1", Unary::expm1}, {"Log1p", Unary::log1p},
      {"Floor", Unary::floor}, {"Log", Unary::log}, {"Neg", Unary::neg},
      {"Reciprocal", Unary::reciprocal}, {"Relu", Unary::relu}, {"Round", Unary::round},
      {"Sigmoid", Unary::sigmoid}, {"Sign", Unary::sign}, {"Sin", Unary::sin},
      {"Sinh", Unary::sinh}, {"Softplus", Unary::softplus}, {"Sqrt", Unary::sqrt},
      {"Tan", Unary::tan}, {"Tanh", Unary::tanh}};
  using Combine = Value (*)(const Operand&, const Operand&);
  const std::initializer_list<std::pair<std::string_view, Combine>> binaries{
      {"Add", operator+}, {"Sub", operator-}, {"Mul", operator*}, {"Div", operator/},
      {"Sum", operator+}, {"Max", maximum}, {"Min", minimum}, {"And", minimum}, {"Or", maximum},
      {"Xor", not_equal}, {"Equal", equal}, {"Less", less}, {"LessOrEqual", less_equal},
      {"Greater", greater}, {"GreaterOrEqual", greater_equal}};
  // clang-format on
  for (const auto& [name, kind] : unaries)
    all[name] = each([op = kind](const Call& call) { return apply_unary(op, call[0]); });
  for (const auto& [name, combine] : binaries)
    all[name] =
        each([op = combine](const Call& call) { return combined(call, op); }, old_broadcasting);
  add_activations(all);

  all["Cast"] = each([](const Call& call) { return cast(call[0], target_of_cast(call)); },
                     "round_mode saturate to");
  all["CastLike"] = {[](const Call& call) -> Results { return {cast(call[0], call[1].dtype())}; },
                     "round_mode saturate"};
  all["Clip"] = each(clipped, "max min", 1);
  all["IsInf"] = each(is_infinite, "detect_negative detect_positive");
  all["IsNaN"] = each([](const Call& call) {
    const Value x = widened(call[0]);
    return not_equal(x, x);
  });
  all["Mean"] =
      each([](const Call& call) { return combined(call, operator+) / call.operands.size(); });
  all["Mod"] = each(modulo, "fmod");
  all["Not"] = each([](const Call& call) { return equal(call[0], 0); });
  all["Pow"] = each(power, old_broadcasting, 1);
  all["Where"] = each([](const Call& call) { return where(call[0], call[1], call[2]); });
}

}  // namespace troupe::detail::onnx
