#include "io/onnx/export/node_writer.hpp"

#include "engine/ops/view.hpp"

namespace troupe::detail::onnx {

NodeWriter::Names NodeWriter::write(std::span<const Node* const> results, Written written) {
  std::vector<const Node*> roots(results.begin(), results.end());
  std::erase(roots, nullptr);
  const auto is_written = [&](const Node* node) { return written.contains(node); };
  std::vector<const Node*> needed = ancestry(roots, is_written);
  std::erase_if(needed, is_written);

  // For each op with several results, which of them are needed.
  std::unordered_map<const Node*, std::vector<bool>> used_results;
  for (const Node* node : needed) {
    if (node->kind != Node::Kind::result) continue;
    std::vector<bool>& is_used = used_results[node->inputs[0]];
    is_used.resize(node->inputs[0]->symbolic.size());
    is_used[node->result] = true;
  }

  const auto write_node = [&](const Node& node) -> Names {
    switch (node.kind) {
      case Node::Kind::input:
        if (node.label.empty())
          fail(Errc::invalid_argument, "the outputs use a value from inside a step of a loop");
        fail(Errc::invalid_argument, "the outputs need \"{}\", which is not among the inputs",
             node.label);
      case Node::Kind::constant: return {writer_.add_tensor(node.constant)};
      case Node::Kind::variable: return {write_variable(node)};
      case Node::Kind::result: return {written.at(node.inputs[0]).at(node.result)};
      default: break;
    }
    Names operands;
    for (const Node* input : node.inputs) operands.push_back(written.at(input)[0]);
    const auto used = used_results.find(&node);
    return write_op(node, std::move(operands),
                    used != used_results.end() ? used->second : std::vector{true}, written);
  };
  for (const Node* node : needed) written.emplace(node, write_node(*node));

  Names names;
  for (const Node* result : results)
    names.push_back(result != nullptr ? written.at(result)[0] : "");
  return names;
}

std::string NodeWriter::write_variable(const Node& node) {
  const auto found = variables_.find(node.label);
  if (found == variables_.end() || found->second.type() != node.type) {
    fail(Errc::not_found, "the variable \"{}\" ({}) is not among those given", node.label,
         node.type);
  }
  return writer_.add_tensor(found->second, node.label);
}

NodeWriter::Names NodeWriter::write_op(const Node& node, Names operands, std::vector<bool> is_used,
                                       const Written& written) {
  if (changes_nothing(*node.op)) return {operands[0]};
  const std::size_t results = is_used.size();
  if (const auto* builtin = dynamic_cast<const Builtin*>(node.op.get())) {
    const Export op{
        writer_, *this, node, builtin->attributes(), std::move(operands), std::move(is_used),
        written};
    if (const auto form = forms_.find(builtin->name()); form != forms_.end())
      return form->second(op).all;
    if (builtin->device_support() == Builtin::DeviceSupport::expansion) return op.expansion();
  }
  missing_.emplace(node.op->name());
  return Names(results);
}

}  // namespace troupe::detail::onnx
