#include <troupe/array.hpp>

#include "actors/services/arrays/scope_graph.hpp"

namespace troupe {

using namespace detail;

Array::Array(const Value& value) : Value(value) {
  if (value) ArrayNode::of(value);
}

bool Array::is_released() const { return !ArrayNode::of(*this).find_contents(); }

std::shared_ptr<Endpoint> Array::endpoint() const { return ArrayNode::of(*this).scope->engine(); }

void Array::start_read(Reply<Tensor>& reply) const {
  const ArrayNode& array = ArrayNode::of(*this);
  array.scope->engine()->read(array.contents(), reply);
}

Tensor Array::read() const {
  return block<Tensor>(*endpoint(), "read", [&](auto& reply) { start_read(reply); });
}

Tape::Tape() : data_(std::make_shared<TapeData>()) {}

Array Tape::watch(const Array& array) const {
  return handle_of(data_->add_leaf(ArrayNode::of(array)));
}

}  // namespace troupe
