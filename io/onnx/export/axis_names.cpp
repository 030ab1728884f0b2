#include "io/onnx/export/axis_names.hpp"

#include <unordered_map>

#include "engine/graph/node.hpp"
#include "engine/tensor/fail.hpp"

namespace troupe::detail::onnx {
namespace {

/// The results of each node.
using SymbolicNodes = std::unordered_map<const Node*, std::vector<Symbolic>>;

/// Infers the symbols of a signature from its own inputs. The graph's symbols would claim too much
/// if an input is a value in the middle of the graph, because it can then be fed in any shape.
SymbolicNodes infer_from_inputs(const Signature& signature, Symbols& symbols) {
  SymbolicNodes found;
  const auto with_own_symbols = [&](const TensorType& type) {
    Symbolic value = symbolic_of(type);
    for (Dim& length : value.shape) length = length.is_unknown() ? symbols.fresh() : length;
    return std::vector{value};
  };
  for (const NamedValue& input : signature.inputs)
    found[&node_of(input.value)] = with_own_symbols(input.value.type());
  std::vector<const Node*> roots;
  roots.reserve(signature.outputs.size());
  for (const NamedValue& output : signature.outputs) roots.push_back(&node_of(output.value));

  for (const Node* node : ancestry(roots, [&](const Node* at) { return found.contains(at); })) {
    if (found.contains(node)) continue;
    if (node->kind == Node::Kind::constant) {
      found[node] = {symbolic_of(*node)};
    } else if (node->kind == Node::Kind::result) {
      found[node] = {found.at(node->inputs[0])[node->result]};
    } else if (node->kind == Node::Kind::op) {
      std::vector<Symbolic> operands;
      for (const Node* input : node->inputs) operands.push_back(found.at(input)[0]);
      std::vector<Symbolic>& results = found[node] = infer_symbolic(*node->op, operands, symbols);
      // The model keeps every length that the graph knew.
      for (std::size_t i = 0; i < results.size(); ++i) {
        for (std::size_t axis = 0; const Dim& length : node->symbolic[i].shape) {
          if (length.is_number()) results[i].shape[axis] = length;
          ++axis;
        }
      }
    } else {
      found[node] = with_own_symbols(node->type);
    }
  }
  return found;
}

class AxisNamer {
 public:
  /// The name of the axes that have this length. The first such axis asks for `wanted`.
  const std::string& name_of(const Dim& length, std::string wanted) {
    std::string& name = by_length_[length.identity()];
    if (!name.empty()) return name;
    while (!taken_.insert(wanted).second) wanted += '_';
    return name = std::move(wanted);
  }

 private:
  std::map<std::pair<Index, const void*>, std::string> by_length_;
  std::set<std::string> taken_;
};

}  // namespace

void name_open_axes(const Signature& signature, std::vector<Port>& inputs,
                    std::vector<Port>& outputs) {
  Symbols symbols;
  const SymbolicNodes found = infer_from_inputs(signature, symbols);
  AxisNamer namer;
  const auto name_axes = [&](Port& port, const Value& value, bool is_only_input) {
    const Symbolic& lengths = found.at(&node_of(value))[0];
    for (int axis = 0; axis < value.rank(); ++axis) {
      if (value.shape()[axis] != any_dim) continue;
      port.axis_names[axis] = namer.name_of(
          lengths.shape[axis],
          is_only_input && axis == 0 ? "batch" : fmt::format("{}_{}", port.name, axis));
    }
  };
  for (std::size_t i = 0; i < inputs.size(); ++i)
    name_axes(inputs[i], signature.inputs[i].value, inputs.size() == 1);
  for (std::size_t i = 0; i < outputs.size(); ++i)
    name_axes(outputs[i], signature.outputs[i].value, false);
}

}  // namespace troupe::detail::onnx
