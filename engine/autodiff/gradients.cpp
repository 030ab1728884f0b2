#include <troupe/autodiff.hpp>

#include <algorithm>
#include <array>
#include <unordered_map>
#include <unordered_set>

#include "engine/autodiff/backpropagate.hpp"
#include "engine/graph/node.hpp"
#include "engine/ops/control.hpp"
#include "engine/ops/half.hpp"
#include "engine/ops/tuple_op.hpp"
#include "engine/ops/view.hpp"

namespace troupe::detail {
namespace {

/// The inputs of `node` that a gradient can flow back to.
std::span<const Node* const> data_inputs(const Node& node) {
  if (node.kind == Node::Kind::result) return node.inputs;
  if (node.kind != Node::Kind::op || is_stop_gradient(*node.op)) return {};
  return std::span(node.inputs).first(data_operands(*node.op, node.inputs.size()));
}

/// The name scope for a node's gradient ops: the node's own scope, with "gradients/" in front.
Graph gradient_scope(const Node& node) {
  Node stand_in{.prefix = node.graph->intern("gradients/" + *node.prefix), .graph = node.graph};
  return scope_of(stand_in);
}

Value in_gradient_scope(const Node& node, const Value& gradient) {
  return gradient ? gradient_scope(node).enter(Arg(gradient, node.where)) : gradient;
}

void add_to(Value& total, const Value& part) { total = total ? total + part : part; }

std::vector<Value> operands_of(const Node& node) {
  std::vector<Value> operands;
  operands.reserve(node.inputs.size());
  for (const Node* input : node.inputs) operands.push_back(handle_of(*input));
  return operands;
}

/// An op of the same kind on the same operands, whose results no feed can replace. A plan merges
/// the two unless one is fed.
Value twin_of(const Node& node) {
  std::vector<Arg> operands;
  operands.reserve(node.inputs.size());
  for (const Node* input : node.inputs) operands.emplace_back(handle_of(*input), node.where);
  operands[0] = Arg(gradient_scope(node).enter(operands[0]), node.where);
  return copy_node(node, operands);
}

/// Whether a gradient's kernel could be given the wrong lengths. It takes the incoming gradient to
/// have the shape that the op gives, but a feed may replace the op's result by one of other
/// lengths.
bool needs_shape_check(const Node& node, const Value& result) {
  return !result.shape().is_known() && dynamic_cast<const Elementwise*>(node.op.get()) == nullptr &&
         dynamic_cast<const ControlOp*>(node.op.get()) == nullptr;
}

/// One backward pass, from `ys` to `xs`.
class BackwardPass {
 public:
  /// With `are_independent`, no gradient flows through one of the `xs` to another.
  BackwardPass(std::span<const Value> ys, std::span<const Value> xs, bool are_independent) {
    std::vector<const Node*> roots;
    for (const Value& y : ys) {
      if (y) roots.push_back(&node_of(y));
    }
    std::unordered_set<const Node*> ends;
    for (const Value& x : xs) {
      if (is_floating(x.dtype())) totals_[&node_of(x)];
      if (are_independent) ends.insert(&node_of(x));
    }
    const auto is_end = [&](const Node* node) { return ends.contains(node); };
    const auto is_active = [&](const Node* node) { return totals_.contains(node); };
    order_ = ancestry(roots, is_end);
    std::erase_if(order_, is_end);
    for (const Node* node : order_) {
      if ((is_floating(node->type.dtype) || tuple_op_of(*node) != nullptr) &&
          std::ranges::any_of(data_inputs(*node), is_active))
        totals_[node];
    }
  }

  void seed(const Value& y, const Value& gradient) {
    if (const auto total = totals_.find(&node_of(y)); total != totals_.end())
      add_to(total->second, gradient);
  }

  void run() {
    for (const Node* node : std::views::reverse(order_)) {
      try {
        visit(*node);
      } catch (...) {
        throw node->blame(std::current_exception());
      }
    }
  }

  /// Null if it is zero.
  Value gradient_of(const Value& x) const {
    const auto total = totals_.find(&node_of(x));
    return total != totals_.end() ? total->second : Value();
  }

 private:
  static const TupleOp* tuple_op_of(const Node& node) {
    return dynamic_cast<const TupleOp*>(node.op.get());
  }

  void visit(const Node& node) {
    if (const auto results = of_results_.find(&node); results != of_results_.end())
      return propagate(node, *tuple_op_of(node), results->second);
    const auto total = totals_.find(&node);
    if (total == totals_.end() || !total->second) return;
    if (node.kind == Node::Kind::op) return propagate(node, total->second);
    if (node.kind != Node::Kind::result || !totals_.contains(node.inputs[0])) return;
    std::vector<Value>& results = of_results_[node.inputs[0]];
    results.resize(node.inputs[0]->symbolic.size());
    add_to(results[node.result], total->second);
  }

  void propagate(const Node& node, const Value& gradient) {
    Backward backward{operands_of(node), handle_of(node), in_gradient_scope(node, gradient)};
    if (const auto* builtin = dynamic_cast<const Builtin*>(node.op.get())) {
      if (needs_shape_check(node, backward.out))
        backward.gradient = require_same_shape("gradient", backward.gradient, twin_of(node));
      std::function<Value(std::size_t)> rule;
      return distribute(node, [&](std::size_t operand) {
        if (!rule) rule = builtin->gradient_rule(backward);
        return rule(operand);
      });
    }
    // Kernels assume that a gradient has the shape of its value. A user's op may break that rule
    // along an open axis, so its gradient is checked again in each run.
    distribute(node, [&](std::size_t operand) {
      const Value part = node.op->gradient(backward, operand);
      return part && fits(part, node.inputs[operand]->type)
                 ? require_same_shape("gradient", part, backward.in[operand])
                 : part;
    });
  }

  void propagate(const Node& node, const TupleOp& op, const std::vector<Value>& gradients) {
    TupleBackward backward{operands_of(node), results_of(node), {}, {}};
    std::vector<Value> twins;
    for (std::size_t i = 0; i < gradients.size(); ++i) {
      Value& gradient = backward.gradients.emplace_back(in_gradient_scope(node, gradients[i]));
      if (!gradient || !needs_shape_check(node, backward.out[i])) continue;
      if (twins.empty()) twins = results_of(node_of(twin_of(node)));
      gradient = require_same_shape("gradient", gradient, twins[i]);
    }
    for (const Node* input : data_inputs(node))
      backward.is_wanted.push_back(totals_.contains(input));
    backward.is_wanted.resize(node.inputs.size());
    const std::vector<Value> parts = op.gradients(backward);
    distribute(node, [&](std::size_t operand) { return parts.at(operand); });
  }

  static bool fits(const Value& gradient, const TensorType& type) {
    return gradient.dtype() == type.dtype && gradient.shape().is_compatible(type.shape);
  }

  /// Adds `rule(i)` to the total of each operand `i` that depends on one of the `xs`.
  void distribute(const Node& node, const std::function<Value(std::size_t)>& rule) {
    const auto inputs = data_inputs(node);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const auto total = totals_.find(inputs[i]);
      const Value part = total != totals_.end() ? rule(i) : Value();
      if (!part) continue;
      if (!fits(part, inputs[i]->type)) {
        fail(Errc::shape_mismatch, "operand {} is {}, but its gradient is {}", i, inputs[i]->type,
             part.type());
      }
      add_to(total->second, part);
    }
  }

  std::vector<const Node*> order_;
  /// The gradient that has been summed so far for each node that depends on one of the `xs`. A null
  /// value stands for zero.
  std::unordered_map<const Node*, Value> totals_;
  /// The same for the results of each `TupleOp`.
  std::unordered_map<const Node*, std::vector<Value>> of_results_;
};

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

std::vector<Value> backpropagate(std::span<const Value> ys, std::span<const Value> weights,
                                 std::span<const Value> xs) {
  BackwardPass pass(ys, xs, true);
  for (std::size_t i = 0; i < ys.size(); ++i) {
    if (ys[i] && weights[i]) pass.seed(ys[i], weights[i]);
  }
  pass.run();
  std::vector<Value> found;
  found.reserve(xs.size());
  for (const Value& x : xs) found.push_back(pass.gradient_of(x));
  return found;
}

std::vector<Value> gradients(const Arg& y, const std::vector<Value>& xs, const Value& weights) {
  const Node& root = node_of(y);
  const std::shared_ptr<const void> history = root.graph->history(root);
  if (!history) {
    reject("gradients", y,
           make_error(Errc::no_gradient,
                      "the array was not computed from one that a living Tape watches"));
  }
  const Value seed = first_gradient(y, weights);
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
  }
  const std::array<Value, 1> ys{y};
  // Ops read a rounded value from before its rounding, so that is where its gradient arrives.
  std::vector<Value> sources = xs;
  for (Value& x : sources) {
    if (const Node* wide = before_rounding(node_of(x))) x = handle_of(*wide);
  }
  BackwardPass pass(ys, sources, false);
  pass.seed(y, seed);
  pass.run();

  std::vector<Value> result;
  for (const Value& x : xs) {
    const Value total = pass.gradient_of(sources[result.size()]);
    result.push_back(total ? rounded(total, x.dtype()) : full_like(x, 0));
    if (node_of(x).kind == Node::Kind::variable) root.graph->note_gradient(node_of(result.back()));
  }
  return result;
}

}  // namespace troupe::detail
