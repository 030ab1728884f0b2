#include <troupe/graph.hpp>

#include "engine/graph/node.hpp"
#include "engine/ops/view.hpp"
#include "engine/tensor/fail.hpp"

namespace troupe {

using detail::fail;
using detail::handle_of;
using detail::Node;
using detail::qualified;

namespace {

Node identity_in(detail::GraphData& graph, const std::string* prefix, const Arg& value) {
  Node node = detail::describe(detail::identity_op(), {value});
  if (node.graph->family() != graph.family())
    fail(Errc::invalid_argument, "\"{}\" is of another graph", value.name());
  node.graph = &graph;
  node.prefix = prefix;
  return node;
}

}  // namespace

const TensorType& Value::type() const { return detail::node_of(*this).type; }
std::string Value::name() const { return detail::node_of(*this).name(); }
Graph Value::graph() const { return detail::scope_of(detail::node_of(*this)); }

Graph::Graph(GraphOptions options)
    : data_(std::make_shared<detail::GraphData>(options)), prefix_(data_->intern("")) {}

Graph Graph::scope(std::string_view name) const {
  return {data_, data_->intern(qualified(*prefix_, name) + '/')};
}

Value Graph::input(std::string_view name, DType dtype, const Shape& shape,
                   std::source_location where) const {
  return data_->add({.kind = Node::Kind::input,
                     .type = {dtype, shape},
                     .prefix = prefix_,
                     .label = qualified(*prefix_, name),
                     .where = where});
}

Value Graph::constant(Tensor value, std::source_location where) const {
  const TensorType type = value.type();
  return data_->add({.kind = Node::Kind::constant,
                     .type = type,
                     .prefix = prefix_,
                     .where = where,
                     .constant = std::move(value)});
}

Variable Graph::variable(std::string_view name, const TensorType& type, Initializer initializer,
                         VariableOptions options, std::source_location where) const {
  std::string label = qualified(*prefix_, name);
  if (!type.shape.is_known() || !initializer) {
    fail(Errc::invalid_argument, "the variable \"{}\" ({}) needs a known shape and an initializer",
         label, type);
  }
  const Value value = data_->add({.kind = Node::Kind::variable,
                                  .type = type,
                                  .prefix = prefix_,
                                  .label = std::move(label),
                                  .where = where,
                                  .initializer = std::move(initializer),
                                  .trainable = options.trainable && is_floating(type.dtype)});
  return handle_of<Variable>(detail::node_of(value));
}

Variable Graph::variable(std::string_view name, Tensor initial, VariableOptions options,
                         std::source_location where) const {
  return variable(
      name, initial.type(), [initial](const TensorType&, std::uint64_t) { return initial; },
      options, where);
}

Variable Graph::find_variable(std::string_view name) const {
  const std::string label = qualified(*prefix_, name);
  const std::vector<const Node*> found = data_->labelled(label);
  if (found.empty() || found[0]->label != label || found[0]->kind != Node::Kind::variable) {
    fail(Errc::not_found, "the graph has no variable \"{}\"", label);
  }
  return handle_of<Variable>(*found[0]);
}

std::vector<Variable> Graph::variables() const {
  std::vector<Variable> found;
  for (const Node* node : data_->labelled(*prefix_)) {
    if (node->kind == Node::Kind::variable) found.push_back(handle_of<Variable>(*node));
  }
  return found;
}

std::vector<Variable> Graph::trainable_variables() const {
  std::vector<Variable> found = variables();
  std::erase_if(found, [](const Variable& v) { return !detail::node_of(v).trainable; });
  return found;
}

Value Graph::enter(const Arg& value) const {
  return data_->add(identity_in(*data_, prefix_, value));
}

Value Graph::name(std::string_view name, const Arg& value) const {
  Node node = identity_in(*data_, prefix_, value);
  node.label = qualified(*prefix_, name);
  return data_->add(std::move(node));
}

}  // namespace troupe
