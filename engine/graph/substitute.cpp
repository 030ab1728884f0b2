#include <troupe/substitute.hpp>

#include "engine/graph/rebuild.hpp"
#include "engine/tensor/fail.hpp"

namespace troupe {

using namespace detail;

std::vector<Value> substitute(const std::vector<Value>& values,
                              const std::vector<Replacement>& replacements) {
  NodeCopies copies;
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
  return rebuild(values, std::move(copies), [](const Node& node, const std::vector<Arg>& operands) {
    if (node.kind == Node::Kind::update)
      fail(Errc::invalid_argument, "\"{}\" is an update, which cannot be built again", node.name());
    return copy_node(node, operands);
  });
}

Value substitute(const Value& value, const std::vector<Replacement>& replacements) {
  return substitute(std::vector{value}, replacements).front();
}

}  // namespace troupe
