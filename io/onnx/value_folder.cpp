#include "io/onnx/value_folder.hpp"

#include "engine/ops/control.hpp"
#include "engine/plan/compiler.hpp"
#include "engine/plan/interpreter.hpp"
#include "engine/tensor/storage.hpp"

namespace troupe::detail::onnx {
namespace {

constexpr Index most_folded_bytes = 1024;

/// The elements of a value for which nothing needs to be computed, or null.
Tensor elements_at_hand(const Node& node) {
  if (node.constant) return node.constant;
  if (dynamic_cast<const TupleOp*>(node.op.get()) != nullptr) return {};
  if (node.type.shape.size() == 0 && node.type.shape.is_known()) return allocate_tensor(node.type);
  return node.symbolic.empty() ? Tensor() : node.symbolic[0].constant();
}

/// Whether computing `node` needs more of that input than the graph knows of its shape.
bool needs_input(const Node& node, std::size_t input) {
  const auto* op = dynamic_cast<const Builtin*>(node.op.get());
  return op == nullptr || input < op->data_operands() ||
         op->is_size_operand(input, node.inputs.size()) ||
         !node.inputs[input]->type.shape.is_known();
}

}  // namespace

ValueFolder::Effort ValueFolder::effort_from_inputs(const Node& node) const {
  if (elements_at_hand(node)) return Effort::none;
  if (node.kind != Node::Kind::result && dynamic_cast<const Builtin*>(node.op.get()) == nullptr)
    return Effort::a_run;
  const auto is_large = [](const Node& value) { return value.type.bytes() > most_folded_bytes; };
  const bool is_control = dynamic_cast<const ControlOp*>(node.op.get()) != nullptr;
  // Later converters look for the levels behind these, and for their width.
  const bool has_levels =
      node.op && (node.op->name() == "dequantize" || node.op->name() == "unpack");
  Effort effort =
      is_control || has_levels || is_large(node) ? Effort::large_ops : Effort::small_ops;
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    if (!needs_input(node, i)) continue;
    effort = std::max(effort, efforts_.at(node.inputs[i]));
    if (is_large(*node.inputs[i])) effort = std::max(effort, Effort::large_ops);
  }
  return effort;
}

ValueFolder::Effort ValueFolder::effort_of(const Node& node) {
  const auto is_rated = [&](const Node* other) { return efforts_.contains(other); };
  if (!std::ranges::all_of(node.inputs, is_rated)) {
    for (const Node* input : ancestry(node.inputs, is_rated)) {
      if (!is_rated(input)) efforts_[input] = effort_from_inputs(*input);
    }
  }
  if (!is_rated(&node)) efforts_[&node] = effort_from_inputs(node);
  return efforts_.at(&node);
}

// The ops are copied to a graph of their own, where constants stand in for the values of which only
// the shape or the symbolic elements are known.
Tensor ValueFolder::compute(const Node& node) {
  const auto is_given = [&](const Node* other) {
    return efforts_.at(other) == Effort::none || efforts_.at(other) == Effort::a_run;
  };
  const Graph graph;
  std::unordered_map<const Node*, Value> copies;
  for (const Node* original : ancestry(std::array{&node}, is_given)) {
    constexpr double compiling_time = 2000;
    budget_.spend_ops(1 + std::ssize(original->inputs));
    budget_.spend_time(compiling_time);
    Value& copy = copies[original];
    if (efforts_.at(original) == Effort::none) {
      copy = graph.constant(elements_at_hand(*original));
    } else if (is_given(original)) {
      const Value zero = graph.constant(Tensor::full({original->type.dtype, {}}, 0));
      copy = broadcast_to(zero, original->type.shape);
    } else {
      // Some kernels allocate tables when they are bound, which is before a block can be charged.
      budget_.spend_bytes(std::max<Index>(0, original->type.bytes()));
      std::vector<Arg> operands;
      operands.reserve(original->inputs.size());
      for (const Node* input : original->inputs)
        operands.emplace_back(copies.at(input), node.where);
      copy = copy_node(*original, operands);
    }
  }
  const Node* result = &node_of(copies.at(&node));
  VariableTable no_variables;
  return interpret(compile({.fetches = {&result, 1}}, {.optimize = false}), {}, no_variables,
                   [&](const BoundBlock& block) { budget_.spend_on(block); })[0];
}

Tensor ValueFolder::known(const Value& value) {
  const Node& node = node_of(value);
  if (Tensor elements = elements_at_hand(node)) return elements;
  return effort_of(node) == Effort::a_run ? Tensor() : compute(node);
}

Value ValueFolder::folded(const Value& value) {
  const Node& node = node_of(value);
  if (node.constant || effort_of(node) > Effort::small_ops) return value;
  return value.graph().constant(known(value));
}

}  // namespace troupe::detail::onnx
