#include "actors/variables/store_actor.hpp"

#include "actors/imperative/scope_graph.hpp"

namespace troupe::detail {

StoreActor::StoreActor(Place place, const VariableStoreOptions& options)
    : Service(std::move(place), "variables", Role::server),
      max_staleness_(options.max_staleness),
      table_(make_ledger(ledger_of(options.memory, *host()))) {
  if (options.max_staleness.value_or(0) < 0)
    fail(Errc::invalid_argument, "max_staleness cannot be negative");
}

void StoreActor::handle(Read& message) {
  std::vector<Tensor> values;
  values.reserve(message.variables.size());
  for (const Variable& variable : message.variables) values.push_back(table_.at(node_of(variable)));
  message.reply.succeed(std::move(values));
}

void StoreActor::handle(Write& message) {
  std::vector<const Node*> nodes;
  nodes.reserve(message.variables.size());
  for (const Variable& variable : message.variables) nodes.push_back(&node_of(variable));
  table_.assign(nodes, std::move(message.values));
  message.reply.succeed();
}

void StoreActor::handle(Bind& message) {
  message.workspace->bind_variables(table_);
  message.reply.succeed();
}

void StoreActor::handle(BeginCommit& message) {
  const std::int64_t staleness =
      message.read_variables ? table_.version() - message.workspace->version() : 0;
  if (staleness > max_staleness_.value_or(staleness)) {
    message.reply.fail(make_error(
        Errc::stale, "the variables changed {} times during the run, and the limit is {}",
        staleness, *max_staleness_));
    return;
  }
  message.workspace->begin_commit(table_);
  committing_ = true;
  message.reply.succeed();
}

void StoreActor::on(FinishCommit& message) {
  message.workspace->finish_commit(table_);
  committing_ = false;
  message.reply.succeed();
  while (!committing_ && !waiting_.empty()) {
    const ActionPtr next = std::move(waiting_.front());
    waiting_.pop_front();
    next->run();
  }
}

void StoreActor::handle(Stop& message) {
  stopped_ = true;
  table_.clear();
  message.reply.succeed();
}

}  // namespace troupe::detail
