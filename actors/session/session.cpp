#include <troupe/session.hpp>

#include "actors/runtime/parts.hpp"
#include "actors/session/session_actor.hpp"

namespace troupe {

using namespace detail;

Session::Session(Runtime& runtime, const Graph& graph, SessionOptions options)
    : variables_(options.variables ? *options.variables : VariableStore(runtime)) {
  auto store = std::static_pointer_cast<StoreActor>(variables_.actor_);
  if (store->host() != RuntimeAccess::parts(runtime).root->host()) {
    throw Error(Errc::invalid_argument, "a session and its variable store must be of one runtime");
  }
  actor_ = launch<SessionActor>(runtime, graph, std::move(store), options);
}

void Session::start_run(const Feeds& feeds, const Value& fetch, Reply<Tensor>& reply) const {
  static_cast<SessionActor&>(*actor_).start(feeds, std::span(&fetch, 1), {.one = std::move(reply)});
}

void Session::start_run(const Feeds& feeds, const std::vector<Value>& fetches,
                        Reply<std::vector<Tensor>>& reply) const {
  static_cast<SessionActor&>(*actor_).start(feeds, fetches, {.all = std::move(reply)});
}

Tensor Session::run(const Feeds& feeds, const Value& fetch) const {
  return block<Tensor>(*actor_, [&](auto& reply) { start_run(feeds, fetch, reply); });
}

std::vector<Tensor> Session::run(const Feeds& feeds, const std::vector<Value>& fetches) const {
  return block<std::vector<Tensor>>(*actor_,
                                    [&](auto& reply) { start_run(feeds, fetches, reply); });
}

}  // namespace troupe
