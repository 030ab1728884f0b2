#include <troupe/session.hpp>

#include "actors/services/session/session_actor.hpp"

namespace troupe {

using namespace detail;

Session::Session(const Parent& parent, const Graph& graph, const SessionOptions& options)
    : variables_(options.variables ? *options.variables
                                   : VariableStore(parent, {.memory = options.memory})) {
  const auto session =
      launch<SessionActor>(parent, options.name, graph,
                           std::static_pointer_cast<StoreActor>(variables_.actor_), options);
  session->register_trim_callback();
  actor_ = session;
}

void Session::start_run(Endpoint& actor, const Feeds& feeds, const Value& fetch,
                        Reply<Tensor>& reply) {
  auto& session = static_cast<SessionActor&>(actor);
  session.require_own(feeds, {&fetch, 1});
  session.start_for_user(feeds, {&fetch, 1}, {.one = std::move(reply)});
}

void Session::start_run(Endpoint& actor, const Feeds& feeds, const std::vector<Value>& fetches,
                        Reply<std::vector<Tensor>>& reply) {
  auto& session = static_cast<SessionActor&>(actor);
  session.require_own(feeds, fetches);
  session.start_for_user(feeds, fetches, {.all = std::move(reply)});
}

std::vector<PlanInfo> Session::plans() const {
  return static_cast<SessionActor&>(*actor_).plans().infos();
}

Tensor Session::run(const Feeds& feeds, const Value& fetch) const {
  return block<Tensor>(*actor_, "run",
                       [&](auto& reply) { start_run(*actor_, feeds, fetch, reply); });
}

std::vector<Tensor> Session::run(const Feeds& feeds, const std::vector<Value>& fetches) const {
  return block<std::vector<Tensor>>(
      *actor_, "run", [&](auto& reply) { start_run(*actor_, feeds, fetches, reply); });
}

}  // namespace troupe
