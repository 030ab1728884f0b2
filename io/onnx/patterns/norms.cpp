#include "engine/ops/builtin.hpp"
#include "engine/ops/row_norm.hpp"
#include "io/onnx/patterns/patterns.hpp"

// A layer norm is the RMS norm of `x - mean(x)`, so one pattern finds both.
namespace troupe::detail::onnx {
namespace {

/// `mean(operand)` over `axis` and all later axes, which are kept with length 1.
struct RowMean {
  Term operand;
  int axis;
};

/// As `Scaled`. It also looks behind a reshape that puts back the axes that a reduction dropped.
Scaled scaled_with_axes_kept(const Term& term) {
  Scaled outer(term);
  const Node& reshaped = outer.term.node();
  const Scaled inner(Term(handle_of(*reshape_sources(reshaped).back())));
  const Node* kept = reshape_source(inner.term.node(), symbolic_of(reshaped).shape);
  if (kept != nullptr && inner.term.is_in_order()) {
    outer.term = outer.term.with_node(*kept);
    outer.factor *= inner.factor;
  }
  return outer;
}

std::optional<RowMean> as_row_mean(const Term& term) {
  const auto [total, factor] = scaled_with_axes_kept(term);
  if (!total.is("sum")) return {};
  const Index begin = total.attributes().integer("begin");
  const Index end = total.attributes().integer("end");
  const RowMean mean{total[0], total.rank() - static_cast<int>(end - begin)};
  Dim count = 1;
  for (int axis = mean.axis; axis < total.rank(); ++axis) {
    if (total.node_axis(axis) < begin || total.node_axis(axis) >= end) return {};
    count = count * mean.operand.length(axis);
  }
  const bool is_mean = count.is_number() && is_about(factor * static_cast<double>(count.number()),
                                                     1, total.node().type.dtype);
  return is_mean ? std::optional(mean) : std::nullopt;
}

bool is_power(const Term& term, double exponent) {
  return term.is("pow") && term[1].number() == exponent;
}

bool is_square_of(const Term& term, const Term& x) {
  return (term.is("square") || is_power(term, 2) || (term.is("mul") && term[1] == x)) &&
         term[0] == x;
}

/// The `u` of `sqrt(u)`.
std::optional<Term> under_root(const Term& term) {
  return term.is("sqrt") || is_power(term, 0.5) ? std::optional(term[0]) : std::nullopt;
}

/// The `u` of `1 / sqrt(u)`.
std::optional<Term> under_inverse_root(const Term& term) {
  if (term.is("rsqrt") || is_power(term, -0.5)) return term[0];
  if (term.is("reciprocal")) return under_root(term[0]);
  return term.is("div") && term[0].number() == 1 ? under_root(term[1]) : std::nullopt;
}

/// The norm that equals `x / sqrt(spread)`, or null.
Value divided_by_root(const Term& x, const std::optional<Term>& spread) {
  if (!spread) return {};
  for (const auto& [variance, constant] : either_order(*spread, "add")) {
    const std::optional<double> epsilon = constant.number();
    const std::optional<RowMean> squares = epsilon ? as_row_mean(variance) : std::nullopt;
    if (!squares || !is_square_of(squares->operand, x)) continue;
    const std::optional<RowMean> centre = x.is("sub") ? as_row_mean(x[1]) : std::nullopt;
    const bool centres = centre && centre->axis == squares->axis && centre->operand == x[0];
    return row_norm((centres ? x[0] : x).value(), {}, {}, {squares->axis, *epsilon, centres});
  }
  return {};
}

/// `norm` with `parameter` as its scale or its bias, or null if it cannot take that.
Value with_parameter(const Term& norm, const Term& parameter, bool is_scale) {
  const Node& node = norm.node();
  const RowNormSpec* spec = node.op != nullptr ? as_row_norm(*node.op) : nullptr;
  if (spec == nullptr || norm.attributes().flag("has_bias")) return {};
  const bool has_scale = norm.attributes().flag("has_scale");
  if ((is_scale && has_scale) || !norm.is_in_order() || !parameter.is_in_order()) return {};
  const Value x = handle_of(*node.inputs[0]);
  const Value given = handle_of(parameter.node());
  if (!is_row_of(given, x, spec->axis)) return {};
  if (is_scale) return row_norm(x, given, {}, *spec);
  return row_norm(x, has_scale ? handle_of(*node.inputs[1]) : Value(), given, *spec);
}

}  // namespace

Value as_norm(const Term& result) {
  if (result.is("div")) return divided_by_root(result[0], under_root(result[1]));
  for (const auto& [a, b] : either_order(result, "mul")) {
    if (Value found = divided_by_root(a, under_inverse_root(b))) return found;
    if (Value found = with_parameter(a, b, true)) return found;
  }
  for (const auto& [a, b] : either_order(result, "add")) {
    if (Value found = with_parameter(a, b, false)) return found;
  }
  return {};
}

}  // namespace troupe::detail::onnx
