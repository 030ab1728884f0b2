#include "io/onnx/layout.hpp"

#include "engine/graph/node.hpp"
#include "engine/ops/builtin.hpp"

namespace troupe::detail::onnx {

Permuted::Permuted(const Value& value) : base(value), order(axes_between(0, value.rank())) {
  const Node& node = node_of(value);
  const auto* op = dynamic_cast<const Builtin*>(node.op.get());
  if (op == nullptr || op->name() != "transpose") return;
  base = handle_of(*node.inputs[0]);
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
  const auto weight = [](const Value& x) {
    return std::tuple(x.rank(), x.shape().size(), !std::ranges::is_sorted(Permuted(x).order));
  };
  const Value& leader = *std::ranges::max_element(operands, {}, weight);
  const auto is_larger = [&](const Value& x) { return x.shape().size() > leader.shape().size(); };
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

Value pad_or_crop(const Value& x, const Dims& before, const Dims& after, Scalar value) {
  constexpr Index most = Index{1} << 40;
  const Permuted permuted(x);
  Dims front(x.rank());
  Dims back(x.rank());
  std::vector<Slice> crops;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Index length = x.shape()[axis];
    require(std::max(before[axis], after[axis]) < most &&
                std::min(before[axis], after[axis]) > -most &&
                length + before[axis] + after[axis] >= 0,
            "its padding is out of range");
    const int to = permuted.order[axis];
    front[to] = std::max<Index>(0, before[axis]);
    back[to] = std::max<Index>(0, after[axis]);
    crops.push_back({to, front[to] - before[axis], front[to] + length + after[axis]});
  }
  return permuted.restore(slice(pad(permuted.base, front, back, value), crops));
}

}  // namespace troupe::detail::onnx
