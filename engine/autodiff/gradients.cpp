#include <troupe/autodiff.hpp>

#include <algorithm>
#include <array>
#include <unordered_map>

#include "engine/graph/node.hpp"
#include "engine/ops/builtin.hpp"
#include "engine/ops/view.hpp"

namespace troupe::detail {
namespace {

/// The gradient that has been summed so far for each node that depends on one of the `xs`. A null
/// value stands for zero.
using Totals = std::unordered_map<const Node*, Value>;

/// The inputs of `node` that a gradient can flow back to.
std::span<const Node* const> data_inputs(const Node& node) {
  if (node.kind != Node::Kind::op || is_stop_gradient(*node.op)) return {};
  return std::span(node.inputs).first(data_operands(*node.op, node.inputs.size()));
}

/// The name scope for a node's gradient ops: the node's own scope, with "gradients/" in front.
Graph gradient_scope(const Node& node) {
  Node stand_in{.prefix = node.graph->intern("gradients/" + *node.prefix), .graph = node.graph};
  return scope_of(stand_in);
}

void propagate(const Node& node, const Value& gradient, Totals& totals) {
  Backward backward{.out = handle_of(node),
                    .gradient = gradient_scope(node).enter(Arg(gradient, node.where))};
  for (const Node* input : node.inputs) backward.in.push_back(handle_of(*input));
  const auto inputs = data_inputs(node);
  const auto* builtin = dynamic_cast<const Builtin*>(node.op.get());
  std::function<Value(std::size_t)> rule;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const auto total = totals.find(inputs[i]);
    if (total == totals.end()) continue;
    try {
      if (builtin != nullptr && !rule) rule = builtin->gradient_rule(backward);
      const Value part = rule ? rule(i) : node.op->gradient(backward, i);
      if (!part) continue;
      const TensorType& wanted = inputs[i]->type;
      if (part.dtype() != wanted.dtype || !part.shape().is_compatible(wanted.shape)) {
        fail(Errc::shape_mismatch, "operand {} is {}, but its gradient is {}", i, wanted,
             part.type());
      }
      // Kernels assume that a gradient has the shape of its value. A user's op may break that rule
      // along an open axis, so its gradient is checked again in each plan.
      const Value checked =
          builtin != nullptr ? part : require_same_shape("gradient", part, backward.in[i]);
      total->second = total->second ? total->second + checked : checked;
    } catch (...) {
      throw node.blame(std::current_exception());
    }
  }
}

Value first_gradient(const Arg& y, const Value& weights) {
  if (!is_floating(y.dtype()) || (weights && weights.dtype() != y.dtype())) {
    reject("gradients", y,
           make_error(Errc::type_mismatch,
                      "{} is not floating point, or its weights differ in type", y.type()));
  }
  if (weights) return require_same_shape("gradients", Arg(weights, y.where()), y);
  if (y.shape().size() != 1) {
    reject(
        "gradients", y,
        make_error(Errc::shape_mismatch, "{} is not a scalar. Sum it, or pass weights", y.type()));
  }
  return full_like(y, 1);
}

}  // namespace

std::vector<Value> gradients(const Arg& y, const std::vector<Value>& xs, const Value& weights) {
  const Node& root = node_of(y);
  const std::shared_ptr<const void> history = root.graph->history(root);
  if (!history) {
    reject("gradients", y,
           make_error(Errc::no_gradient,
                      "the array was not computed from one that a living Tape watches"));
  }
  const Value seed = first_gradient(y, weights);
  Totals totals;
  for (const Value& x : xs) {
    const Node& node = node_of(x);
    if (root.graph->is_imperative() && node.graph->history(node) != history) {
      reject("gradients", y,
             make_error(Errc::no_gradient,
                        "its Tape does not watch the {} from {}. Use the array that watch returns",
                        x.type(), node.as_origin().text()));
    }
    if (node.graph->history(node) != history || !is_floating(x.dtype())) {
      reject("gradients", y,
             make_error(Errc::invalid_argument,
                        "\"{}\" is not floating point, or is of another graph", x.name()));
    }
    totals[&node];
  }

  const std::vector<const Node*> order = ancestry(std::array{&root});
  const auto is_active = [&](const Node* node) { return totals.contains(node); };
  for (const Node* node : order) {
    if (is_floating(node->type.dtype) && std::ranges::any_of(data_inputs(*node), is_active))
      totals[node];
  }
  if (is_active(&root)) totals[&root] = seed;
  for (const Node* node : std::views::reverse(order)) {
    const auto total = totals.find(node);
    if (total != totals.end() && total->second && node->kind == Node::Kind::op) {
      propagate(*node, total->second, totals);
    }
  }

  std::vector<Value> result;
  for (const Value& x : xs) {
    const Value& total = totals[&node_of(x)];
    result.push_back(total ? total : full_like(x, 0));
    if (node_of(x).kind == Node::Kind::variable) root.graph->note_gradient(node_of(result.back()));
  }
  return result;
}

}  // namespace troupe::detail
