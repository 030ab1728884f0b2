#include "actors/runtime/replica.hpp"

#include <troupe/ops.hpp>

#include "actors/net/membership.hpp"
#include "actors/runtime/agreement.hpp"
#include "engine/ops/update.hpp"
#include "engine/tensor/fail.hpp"

namespace troupe::detail {
namespace {

/// The values to average over the ranks for `update`. Normally they are the raw results of
/// `gradients`, so that later ops, such as clipping, see the gradient of the whole batch. If those
/// later ops also read an input, which may differ between ranks, or if a gradient's shape is open,
/// the update's own operands are averaged instead.
std::vector<const Node*> averaged_for(const Node& update) {
  const auto is_gradient = [](const Node* node) { return node->graph->is_gradient(*node); };
  std::vector<const Node*> found;
  for (const Node* node : ancestry(update.inputs, is_gradient)) {
    if (is_gradient(node) && node->type.shape.is_known()) {
      found.push_back(node);
    } else if (is_gradient(node) || node->kind == Node::Kind::input) {
      return update.inputs;
    }
  }
  return found;
}

/// A copy of `update` in which the ancestors in `stand_ins` are replaced. The ops between those
/// ancestors and the update are copied too.
Value rebuilt(const Node& update, std::map<const Node*, Value> stand_ins) {
  const auto is_replaced = [&](const Node* node) { return stand_ins.contains(node); };
  const auto operands_of = [&](const Node& node) {
    std::vector<Arg> operands;
    operands.reserve(node.inputs.size());
    for (const Node* input : node.inputs)
      operands.emplace_back(is_replaced(input) ? stand_ins[input] : handle_of(*input), node.where);
    return operands;
  };
  for (const Node* node : ancestry(update.inputs, is_replaced)) {
    if (is_replaced(node) || std::ranges::none_of(node->inputs, is_replaced)) continue;
    stand_ins[node] = copy_node(*node, operands_of(*node));
  }
  return add_update(std::static_pointer_cast<const Update>(update.op), operands_of(update));
}

/// This rank's number of rows: the first dimension of the first feed whose input leaves that
/// dimension open. If there is no such feed it is 1, so that all ranks have the same weight.
std::int64_t rows_in(const Feeds& feeds) {
  for (const auto& [value, tensor] : feeds) {
    if (value.rank() > 0 && value.shape()[0] == any_dim && tensor.shape().rank() > 0)
      return tensor.shape()[0];
  }
  return 1;
}

}  // namespace

bool is_descent(const Node& node) {
  return node.kind == Node::Kind::update && node.op->name() == optimizer_update_name;
}

Replica::Rewrite Replica::rewrite(const std::vector<const Node*>& updates) const {
  std::vector<Value> handles;
  std::vector<std::vector<const Node*>> averaged;  // For each update.
  std::vector<Value> gradients;
  std::vector<TensorType> types;
  for (const Node* update : updates) {
    handles.push_back(handle_of(*update));
    const std::vector<const Node*>& nodes = averaged.emplace_back(averaged_for(*update));
    const bool are_operands = nodes == update->inputs;
    const auto& targets = static_cast<const Update&>(*update->op).targets();
    for (std::size_t i = 0; i < nodes.size(); ++i) {
      types.push_back(are_operands ? targets[i]->type : nodes[i]->type);
      gradients.push_back(handle_of(*nodes[i]));
    }
  }

  Rewrite result{GradientReducer(ranks_, handles[0].graph(), gradients, std::move(types),
                                 {.purpose = "the update " + fingerprint(handles)})};
  auto mean = result.reducer.totals().begin();
  for (std::size_t i = 0; i < updates.size(); ++i) {
    std::map<const Node*, Value> stand_ins;
    for (const Node* node : averaged[i]) stand_ins[node] = *mean++;
    result.updates[updates[i]] = rebuilt(*updates[i], std::move(stand_ins));
  }
  return result;
}

RunReply Replica::wrap_reply(SessionActor& session, RunReply& reply, std::size_t results) {
  const RequestId id = reply.id();
  const bool caller_waits = reply.caller_waits();
  auto answer = [this, owner = shared(session), reply = std::move(reply), results](
                    std::exception_ptr error, std::vector<Tensor> values) mutable {
    values.resize(results);
    is_running_ = false;
    if (error) {
      // Other ranks may have applied this update, or may be waiting for it, so the job cannot go
      // on.
      const Membership& membership = owner->host()->component<Membership>();
      const std::exception_ptr earlier = membership.explain(nullptr);
      membership.stop_job(error);
      if (earlier) error = earlier;
    }
    if (reply.one) return reply.one.answer(std::move(error), std::move(values[0]));
    reply.all.answer(std::move(error), std::move(values));
  };
  return {.all = make_reply<std::vector<Tensor>>(std::move(answer), id, caller_waits)};
}

void Replica::start(SessionActor& session, Feeds feeds, std::span<const Value> fetches,
                    RunReply reply) noexcept {
  std::vector<Value> replaced(fetches.begin(), fetches.end());
  try {
    std::vector<const Node*> updates;
    for (const Value& fetch : fetches) {
      const Node& node = node_of(fetch);
      if (is_descent(node) && std::ranges::count(updates, &node) == 0) updates.push_back(&node);
    }
    if (updates.empty()) return session.start(feeds, fetches, std::move(reply));
    if (is_running_.exchange(true))
      fail(Errc::overloaded, "a session that ranks share applies one update at a time");
    reply = wrap_reply(session, reply, fetches.size());

    auto found = rewrites_.find(updates);
    if (found == rewrites_.end()) found = rewrites_.emplace(updates, rewrite(updates)).first;
    for (Value& fetch : replaced) {
      if (is_descent(node_of(fetch))) fetch = found->second.updates.at(&node_of(fetch));
    }
    found->second.reducer.begin_step(1, rows_in(feeds));
    found->second.reducer.add_to_run(feeds, replaced, 0);
  } catch (...) {
    reply.fail(std::current_exception());
    return;
  }
  session.start(feeds, replaced, std::move(reply));
}

}  // namespace troupe::detail
