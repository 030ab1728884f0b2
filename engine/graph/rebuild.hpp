#pragma once

#include <algorithm>
#include <unordered_map>
#include <vector>

#include "engine/graph/node.hpp"

namespace troupe::detail {

/// The value that takes each node's place.
using NodeCopies = std::unordered_map<const Node*, Value>;

/// Builds `values` again, as far as they depend on the nodes in `copies`. `copy(node, operands)`
/// gives the copy of a node that has a changed input, and is called after it was for those inputs.
template <class Copy>
std::vector<Value> rebuild(const std::vector<Value>& values, NodeCopies copies, Copy copy) {
  const auto is_changed = [&](const Node* node) { return copies.contains(node); };
  const auto current = [&](const Node* node) {
    return is_changed(node) ? copies.at(node) : handle_of(*node);
  };
  const std::vector<const Node*> roots = nodes_of(values);
  for (const Node* node : ancestry(roots, is_changed)) {
    if (is_changed(node) || std::ranges::none_of(node->inputs, is_changed)) continue;
    std::vector<Arg> operands;
    operands.reserve(node->inputs.size());
    for (const Node* input : node->inputs) operands.emplace_back(current(input), node->where);
    copies[node] = copy(*node, operands);
  }
  std::vector<Value> results(roots.size());
  std::ranges::transform(roots, results.begin(), current);
  return results;
}

}  // namespace troupe::detail
