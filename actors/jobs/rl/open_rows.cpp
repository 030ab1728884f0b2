#include "actors/jobs/rl/open_rows.hpp"

#include <troupe/ops.hpp>

#include "engine/graph/rebuild.hpp"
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
  NodeCopies opened;
  for (const auto& [fixed, open] : inputs) opened[&node_of(fixed)] = open;
  // For each value that has the rows, its copy from before any views, which may have lost them.
  NodeCopies elements = opened;
  return rebuild(values, std::move(opened),
                 [&](const Node& node, const std::vector<Arg>& operands) {
                   const Shape& shape = node.type.shape;
                   if (!is_view(node) || !elements.contains(node.inputs[0]))
                     return elements[&node] = copy_node(node, operands);
                   const Value viewed = elements.at(node.inputs[0]);
                   elements[&node] = viewed;
                   const bool keeps_rows = shape.rank() > 0 && shape.is_known() && shape[0] == rows;
                   return keeps_rows ? reshape(viewed, with_dim(shape, 0, any_dim))
                                     : copy_node(node, operands);
                 });
}

}  // namespace troupe::detail
