#include "io/onnx/layout.hpp"

#include "engine/graph/node.hpp"
#include "engine/ops/builtin.hpp"
#include "engine/ops/half.hpp"

namespace troupe::detail::onnx {

Permuted::Permuted(const Value& value) : base(value), order(axes_between(0, value.rank())) {
  const Node* wide = before_rounding(node_of(value));
  const Node& node = wide != nullptr ? *wide : node_of(value);
  const auto* op = dynamic_cast<const Builtin*>(node.op.get());
  if (op == nullptr || op->name() != "transpose") return;
  base = rounded(handle_of(*node.inputs[0]), value.dtype());
  std::ranges::copy(op->attributes().list("order"), order.begin());
}

Value Permuted::restore(const Value& result) const { return permute(result, order); }

Value Permuted::align(const Value& other) const {
  if (other.rank() == 0 || std::ranges::is_sorted(order)) return other;
  Value raised = other;
  while (raised.rank() < base.rank()) raised = unsqueeze(raised, 0);
  Order inverse(order.size());
  for (int axis = 0; axis < base.rank(); ++axis) inverse[order[axis]] = axis;
  return permute(raised, inverse);
}

std::vector<int> Permuted::axes_of(std::vector<int> axes) const {
  for (int& axis : axes) axis = order[axis];
  return axes;
}

Value permute(const Value& x, const Order& order) {
  require(std::ssize(order) == x.rank(), "an order must name each axis once");
  const Permuted permuted(x);
  const Order joined = permuted.axes_of(order);
  return std::ranges::is_sorted(joined) ? permuted.base : transpose(permuted.base, joined);
}

Value move_axis(const Value& x, int from, int to) {
  Order order = axes_between(0, x.rank());
  const int moved = checked_axis(from, x.rank());
  order.erase(order.begin() + moved);
  order.insert(order.begin() + checked_axis(to, x.rank()), moved);
  return permute(x, order);
}

Value in_common_layout(const Values& operands, const std::function<Value(const Values&)>& compute) {
  // An open axis is guessed to be long.
  const auto elements = [](const Value& x) {
    double count = 1;
    for (const Index length : x.shape().dims())
      count *= length == any_dim ? 1024 : static_cast<double>(length);
    return count;
  };
  const auto weight = [&](const Value& x) {
    return std::tuple(x.rank(), elements(x), !std::ranges::is_sorted(Permuted(x).order));
  };
  const Value& leader = *std::ranges::max_element(operands, {}, weight);
  const auto is_larger = [&](const Value& x) { return elements(x) > elements(leader); };
  if (std::ranges::any_of(operands, is_larger)) return compute(operands);
  const Permuted permuted(leader);
  Values aligned;
  for (const Value& operand : operands) aligned.push_back(permuted.align(operand));
  return permuted.restore(compute(aligned));
}

Value along_axis(const Value& vector, int axis, int rank) {
  Dims dims(rank - checked_axis(axis, rank), 1);
  dims[0] = vector.shape().size();
  return reshape(vector, Shape(dims));
}

Value require_padding_in_range(const Value& x, const Size& length, const Size& before,
                               const Size& after) {
  constexpr Index most = Index{1} << 40;
  constexpr std::string_view rule = "its padding is out of range";
  const Size least = lesser(before, after);
  Value bounded =
      require_that(x, is_less(greater_of(before, after), most) * is_less(-most, least), rule);
  if (least.dim().is_never_negative()) return bounded;
  return require_that(bounded, is_at_most(0, length + before + after), rule);
}

Value never_empty(const Value& x, const std::vector<int>& axes, double neutral) {
  Sizes after(x.rank());
  for (const int axis : axes) after[axis] = greater_of(0, 1 - size_along(x, axis));
  return pad_by(x, Sizes(x.rank()), after, x.dtype() == boolean ? std::max(0., neutral) : neutral);
}

Value pad_or_crop(const Value& x, const Sizes& before, const Sizes& after, Scalar value) {
  const Permuted permuted(x);
  Value base = permuted.base;
  Sizes front(x.rank());
  Sizes back(x.rank());
  std::vector<SizedSlice> crops;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (before[axis] == 0 && after[axis] == 0) continue;
    base = require_padding_in_range(base, size_along(x, axis), before[axis], after[axis]);
    const int to = permuted.order[axis];
    front[to] = greater_of(0, before[axis]);
    back[to] = greater_of(0, after[axis]);
    crops.push_back({to, front[to] - before[axis],
                     choose(is_less(after[axis], 0), after[axis], SizedSlice().end)});
  }
  return permuted.restore(slice_by(pad_by(base, front, back, value), crops));
}

}  // namespace troupe::detail::onnx
