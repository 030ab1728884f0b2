#include <troupe/substitute.hpp>

#include <unordered_map>

#include "engine/graph/node.hpp"
#include "engine/tensor/fail.hpp"

namespace troupe {

using namespace detail;

std::vector<Value> substitute(const std::vector<Value>& values,
                              const std::vector<Replacement>& replacements) {
  std::unordered_map<const Node*, Value> copies;
  for (const auto& [old_value, new_value] : replacements) {
    if (old_value.dtype() != new_value.dtype() ||
        !old_value.shape().is_compatible(new_value.shape())) {
      fail(mismatch_of(old_value.dtype(), new_value.dtype()),
           "\"{}\" is {}, so {} cannot take its place", old_value.name(), old_value.type(),
           new_value.type());
    }
    if (!copies.emplace(&node_of(old_value), new_value).second)
      fail(Errc::invalid_argument, "\"{}\" is replaced twice", old_value.name());
  }
  const auto is_changed = [&](const Node* node) { return copies.contains(node); };
  const auto current = [&](const Node* node) {
    return is_changed(node) ? copies.at(node) : handle_of(*node);
  };
  const std::vector<const Node*> roots = nodes_of(values);
  for (const Node* node : ancestry(roots, is_changed)) {
    if (is_changed(node) || std::ranges::none_of(node->inputs, is_changed)) continue;
    if (node->kind == Node::Kind::update)
      fail(Errc::invalid_argument, "\"{}\" is an update, which cannot be built again",
           node->name());
    std::vector<Arg> operands;
    operands.reserve(node->inputs.size());
    for (const Node* input : node->inputs) operands.emplace_back(current(input), node->where);
    copies[node] = copy_node(*node, operands);
  }
  std::vector<Value> results(roots.size());
  std::ranges::transform(roots, results.begin(), current);
  return results;
}

Value substitute(const Value& value, const std::vector<Replacement>& replacements) {
  return substitute(std::vector{value}, replacements).front();
}

}  // namespace troupe
