#include "engine/graph/subgraph.hpp"

#include <unordered_map>
#include <unordered_set>

#include "engine/tensor/fail.hpp"

namespace troupe::detail {

std::vector<const Node*> Subgraph::nodes() const {
  std::unordered_set<const Node*> given(parameters.begin(), parameters.end());
  given.insert(captures.begin(), captures.end());
  const auto is_given = [&](const Node* node) { return given.contains(node); };
  std::vector<const Node*> inside = ancestry(results, is_given);
  std::erase_if(inside, is_given);
  return inside;
}

std::vector<Value> Subgraph::apply(std::span<const Value> arguments,
                                   std::span<const Value> captured) const {
  std::unordered_map<const Node*, Value> copies;
  for (std::size_t i = 0; i < parameters.size(); ++i) copies[parameters[i]] = arguments[i];
  for (std::size_t i = 0; i < captures.size(); ++i) copies[captures[i]] = captured[i];
  for (const Node* node : nodes()) {
    std::vector<Arg> operands;
    operands.reserve(node->inputs.size());
    for (const Node* input : node->inputs) operands.emplace_back(copies.at(input), node->where);
    copies[node] = copy_node(*node, operands);
  }
  std::vector<Value> values;
  values.reserve(results.size());
  for (const Node* result : results) values.push_back(copies.at(result));
  return values;
}

SubgraphBuilder::SubgraphBuilder(Graph scope, std::source_location where)
    : scope_(std::move(scope)), where_(where), last_outer_id_(scope_.impl()->last_id()) {
  if (scope_.impl()->is_imperative()) {
    fail(Errc::invalid_argument,
         "cond, scan and while_loop need a graph. On arrays, use C++'s own if and for");
  }
}

Value SubgraphBuilder::parameter(Symbolic type) {
  GraphData& graph = *scope_.impl();
  type.elements.reset();
  for (Dim& dim : type.shape) dim = dim.is_unknown() ? graph.symbols().fresh() : dim;
  Value value = graph.add({.kind = Node::Kind::input,
                           .type = type.type(),
                           .prefix = scope_.prefix(),
                           .where = where_,
                           .symbolic = {std::move(type)}});
  parameters_.push_back(&node_of(value));
  return value;
}

Subgraph SubgraphBuilder::finish(std::span<const Value> results) const {
  Subgraph subgraph{.parameters = parameters_};
  for (const Value& result : results) {
    const Node& node = *subgraph.results.emplace_back(&node_of(result));
    if (node.graph != scope_.impl().get() || node.kind == Node::Kind::update) {
      fail(Errc::invalid_argument,
           "\"{}\" is an update, or is of another graph, so a branch or a step cannot give it",
           node.name());
    }
  }
  const auto is_given = [&](const Node* node) {
    const Node* source = node->kind == Node::Kind::result ? node->inputs[0] : node;
    return source->kind != Node::Kind::op || source->id <= last_outer_id_;
  };
  for (const Node* node : ancestry(subgraph.results, is_given)) {
    if (is_given(node) && !std::ranges::binary_search(parameters_, node->id, {}, &Node::id))
      subgraph.captures.push_back(node);
  }
  return subgraph;
}

}  // namespace troupe::detail
