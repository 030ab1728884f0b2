#include "actors/jobs/rl/open_rows.hpp"

#include <unordered_map>

#include <troupe/ops.hpp>

#include "engine/tensor/shapes.hpp"

namespace troupe::detail {

std::int64_t width_of(const Value& value) {
  if (value.rank() == 0 || value.shape()[0] != any_dim) return any_dim;
  return sub_shape(value.shape(), 1, value.rank()).size();
}

bool is_view(const Node& node) {
  constexpr std::array<std::string_view, 5> kinds{"reshape", "reshape_to", "flatten", "squeeze",
                                                  "unsqueeze"};
  return std::ranges::count(kinds, node.kind_name()) > 0;
}

std::vector<Value> with_open_rows(const std::vector<Value>& values,
                                  const std::vector<Replacement>& inputs, std::int64_t rows) {
  std::unordered_map<const Node*, Value> copies;
  // For each value that has the rows, its copy from before any views, which may have lost them.
  std::unordered_map<const Node*, Value> elements;
  for (const auto& [fixed, open] : inputs) copies[&node_of(fixed)] = open;
  elements = copies;
  const auto is_changed = [&](const Node* node) { return copies.contains(node); };
  const auto current = [&](const Node* node) {
    return is_changed(node) ? copies.at(node) : handle_of(*node);
  };
  const std::vector<const Node*> roots = nodes_of(values);
  for (const Node* node : ancestry(roots, is_changed)) {
    if (is_changed(node) || std::ranges::none_of(node->inputs, is_changed)) continue;
    const Shape& shape = node->type.shape;
    const bool views_rows = is_view(*node) && is_changed(node->inputs[0]);
    if (views_rows && shape.rank() > 0 && shape.is_known() && shape[0] == rows) {
      copies[node] = reshape(elements.at(node->inputs[0]), with_dim(shape, 0, any_dim));
    } else {
      std::vector<Arg> operands;
      operands.reserve(node->inputs.size());
      for (const Node* input : node->inputs) operands.emplace_back(current(input), node->where);
      copies[node] = copy_node(*node, operands);
    }
    const Value own = views_rows ? elements.at(node->inputs[0]) : copies[node];
    elements[node] = own;
  }
  std::vector<Value> results(roots.size());
  std::ranges::transform(roots, results.begin(), current);
  return results;
}

}  // namespace troupe::detail
