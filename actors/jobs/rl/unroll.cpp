#include <set>

#include <troupe/ops.hpp>
#include <troupe/rl/model.hpp>
#include <troupe/substitute.hpp>

#include "engine/graph/node.hpp"
#include "engine/tensor/fail.hpp"
#include "engine/tensor/shapes.hpp"

namespace troupe::rl {

using namespace detail;

namespace {

/// The values that the recurrence reads, and that depend on the observations but not on the state.
/// They can be computed for all steps at once, so that only the cell itself is in the loop.
std::vector<Value> inputs_of_recurrence(const Model& model) {
  std::set<const Node*> observed{&node_of(model.observations)};
  std::set<const Node*> recurrent{&node_of(model.state)};
  std::set<const Node*> found;
  std::vector<Value> inputs;
  // A value without a row for each observation, such as the [1, rows, features] that ONNX's LSTM
  // takes, is computed in the loop from those that have one.
  const auto note = [&](const Node* read) {
    for (std::vector pending{read}; !pending.empty();) {
      const Node* node = pending.back();
      pending.pop_back();
      if (!observed.contains(node) || !found.insert(node).second) continue;
      const Shape& shape = node->type.shape;
      if (node->inputs.empty() || (shape.rank() > 0 && shape[0] == any_dim &&
                                   sub_shape(shape, 1, shape.rank()).is_known())) {
        inputs.push_back(handle_of(*node));
      } else {
        pending.insert(pending.end(), node->inputs.begin(), node->inputs.end());
      }
    }
  };
  for (const Node* node : ancestry(std::array{&node_of(model.next_state)})) {
    const auto reads = [&](const std::set<const Node*>& nodes) {
      return std::ranges::any_of(node->inputs, [&](const Node* in) { return nodes.contains(in); });
    };
    if (reads(recurrent)) {
      recurrent.insert(node);
      std::ranges::for_each(node->inputs, note);
    } else if (reads(observed)) {
      observed.insert(node);
    }
  }
  note(&node_of(model.next_state));
  return inputs;
}

}  // namespace

std::vector<Value> unroll(const std::vector<Value>& values, const Model& model,
                          const Value& ended) {
  if (!model.state) return values;
  if (ended.dtype() != boolean || ended.rank() != 2 || ended.shape()[0] == any_dim)
    fail(Errc::shape_mismatch, "unroll needs bool[steps, ?] with known steps, not {}",
         ended.type());
  const std::vector<Value> inputs = inputs_of_recurrence(model);
  std::vector<Value> sequences{unsqueeze(ended, 2)};
  for (const Value& input : inputs) {
    const Shape& shape = input.shape();
    if (shape.rank() == 0 || shape[0] != any_dim || !sub_shape(shape, 1, shape.rank()).is_known()) {
      fail(Errc::unsupported,
           "the recurrence reads \"{}\", which is {}, and not a row for each observation",
           input.name(), input.type());
    }
    sequences.push_back(reshape(input, with_rows(ended.shape()[0], shape)));
  }
  const auto step = [&](const std::vector<Value>& state, const std::vector<Value>& rows) {
    std::vector<Replacement> own{{model.state, state[0]}};
    for (std::size_t i = 0; i < inputs.size(); ++i) own.push_back({inputs[i], rows[i + 1]});
    return Scanned{.state = {where(rows[0], 0, substitute(model.next_state, own))},
                   .outputs = state};
  };
  const Value states = scan(step, {model.state}, sequences).outputs[0];
  return substitute(values, {{model.state, reshape(states, model.state.shape())}});
}

}  // namespace troupe::rl
