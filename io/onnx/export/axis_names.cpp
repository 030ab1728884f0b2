#include "io/onnx/export/axis_names.hpp"

#include <unordered_map>

#include "engine/graph/node.hpp"
#include "engine/tensor/fail.hpp"
#include "io/files/checks.hpp"

namespace troupe::detail::onnx {
namespace {

/// The tag of a symbol whose name came from a model's file.
constexpr Index named_by_model = 1;

/// The name that an imported model gave to that axis of `node`, or an empty string.
std::string imported_name(const Node& node, int axis) {
  if (node.kind != Node::Kind::input || node.label.empty()) return {};
  const Dim& length = node.symbolic[0].shape[axis];
  return !length.is_number() && length.tag() == named_by_model ? to_string(length) : "";
}

/// Infers the symbols of a signature again, from its own inputs. The graph's symbols would claim
/// too much if an input is a value in the middle of the graph, which can then be fed in any shape.
class AxisNamer {
 public:
  void name_input(Port& port, const Node& node, bool is_only_input) {
    Symbolic& input = found_[&node].emplace_back(symbolic_of(node.type));
    bool may_be_batch = is_only_input;
    for (int axis = 0; axis < input.rank(); ++axis)
      may_be_batch = may_be_batch && imported_name(node, axis).empty();
    for (int axis = 0; axis < input.rank(); ++axis) {
      Dim& length = input.shape[axis];
      if (length.is_number()) continue;
      std::string name = imported_name(node, axis);
      length = symbols_.fresh();
      if (!name.empty()) {
        length = imported_.try_emplace({node.prefix, name}, length).first->second;
      } else {
        name = may_be_batch && axis == 0 ? "batch" : default_name(port, axis);
      }
      port.axis_names[axis] = name_of(length, std::move(name));
    }
  }

  /// Call it after all inputs have been named.
  void infer(std::span<const Node* const> outputs) {
    const auto is_found = [&](const Node* node) { return found_.contains(node); };
    for (const Node* node : ancestry(outputs, is_found)) {
      if (!is_found(node)) found_.emplace(node, infer_node(*node));
    }
  }

  void name_output(Port& port, const Node& node) {
    const Symbolic& output = found_.at(&node)[0];
    for (int axis = 0; axis < output.rank(); ++axis) {
      if (node.type.shape[axis] == any_dim)
        port.axis_names[axis] = name_of(output.shape[axis], default_name(port, axis));
    }
  }

 private:
  // It must not start with the port's name, because a batcher looks for "batch" at the start.
  static std::string default_name(const Port& port, int axis) {
    return fmt::format("axis_{}_of_{}", axis, port.name);
  }

  std::vector<Symbolic> infer_node(const Node& node) {
    if (node.kind == Node::Kind::result) return {found_.at(node.inputs[0])[node.result]};
    if (node.kind == Node::Kind::constant) return {symbolic_of(node)};
    if (node.kind != Node::Kind::op) return {symbolic_of(node.type)};
    std::vector<Symbolic> operands;
    operands.reserve(node.inputs.size());
    for (const Node* input : node.inputs) operands.push_back(found_.at(input)[0]);
    std::vector<Symbolic> results = infer_symbolic(*node.op, operands, symbols_);
    // Later ops may rely on each length that the graph knew.
    for (std::size_t i = 0; i < results.size(); ++i) {
      for (std::size_t axis = 0; const Dim& length : node.symbolic[i].shape) {
        if (length.is_number()) results[i].shape[axis] = length;
        ++axis;
      }
    }
    return results;
  }

  /// The name of the axes that have this length. The first such axis asks for `wanted`.
  std::string name_of(const Dim& length, std::string wanted) {
    std::string& name = names_[length.identity()];
    if (!name.empty()) return name;
    while (!taken_.insert(wanted).second) wanted += '_';
    return name = std::move(wanted);
  }

  Symbols symbols_;
  std::unordered_map<const Node*, std::vector<Symbolic>> found_;  // The results of each node.
  /// By scope and name, since two imported models do not share their axes.
  std::map<std::pair<const std::string*, std::string>, Dim> imported_;
  std::map<std::pair<Index, const void*>, std::string> names_;
  std::set<std::string> taken_;
};

}  // namespace

Value add_model_input(const Graph& scope, std::string_view name, const Port& port) {
  GraphData& graph = *scope.impl();
  const TensorType type{port.dtype, port.shape.value()};
  Symbolic input = symbolic_of(type);
  for (int axis = 0; axis < input.rank(); ++axis) {
    if (input.shape[axis].is_number()) continue;
    const std::string given = axis < std::ssize(port.axis_names) ? port.axis_names[axis] : "";
    input.shape[axis] = !given.empty() && is_utf8(given)
                            ? graph.symbols().input(given, named_by_model)
                            : graph.symbols().input(fmt::format("{}[{}]", name, axis));
  }
  return graph.add({.kind = Node::Kind::input,
                    .type = type,
                    .prefix = scope.prefix(),
                    .label = qualified(*scope.prefix(), name),
                    .symbolic = {std::move(input)}});
}

void name_open_axes(const Signature& signature, std::vector<Port>& inputs,
                    std::vector<Port>& outputs) {
  AxisNamer namer;
  for (std::size_t i = 0; i < inputs.size(); ++i)
    namer.name_input(inputs[i], node_of(signature.inputs[i].value), inputs.size() == 1);
  std::vector<const Node*> nodes;
  nodes.reserve(outputs.size());
  for (const NamedValue& output : signature.outputs) nodes.push_back(&node_of(output.value));
  namer.infer(nodes);
  for (std::size_t i = 0; i < outputs.size(); ++i) namer.name_output(outputs[i], *nodes[i]);
}

}  // namespace troupe::detail::onnx
