#include <boost/asio/co_spawn.hpp>

#include "actors/runtime/agreement.hpp"
#include "actors/runtime/cluster_access.hpp"
#include "actors/services/queues/input_stage_access.hpp"
#include "actors/services/session/session_actor.hpp"

namespace troupe {

using namespace detail;

namespace {

Task<> start_alike(Cluster ranks, Graph graph, VariableStore store, std::string pipeline) {
  std::vector<Value> updates;
  for (const Node* node : graph.impl()->nodes()) {
    if (is_descent(*node)) updates.push_back(handle_of(*node));
  }
  Terms terms = terms_of(graph, updates);
  terms["the pipeline"] = std::move(pipeline);
  co_await agree(ranks, std::move(terms));
  co_await share_variables(ranks, store, graph.variables());
}

}  // namespace

void Cluster::share(const Session& session, const InputStage& stage) const {
  ClusterActor& cluster = ClusterAccess::actor(*this);
  auto& actor = static_cast<SessionActor&>(*session.actor_);
  if (actor.host() != cluster.host())
    fail(Errc::invalid_argument, "the session is not of the cluster's runtime");
  const std::optional<Cluster> ranks = ClusterAccess::next_channel(*cluster.host(), "session");
  if (!ranks) return;
  block<void>(cluster, "share", [&](Reply<void>& reply) {
    asio::co_spawn(
        asio::any_io_executor(EndpointExecutor(actor_, false)),
        start_alike(*ranks, actor.graph(), session.variables(), InputStageAccess::describe(stage)),
        [&cluster, reply = std::move(reply)](std::exception_ptr error) mutable {
          if (error) cluster.stop_job(error);
          reply.answer(error ? cluster.cause() : nullptr, {});
        });
  });
  actor.become_replica(*ranks);
  InputStageAccess::share(stage, rank(), size());
}

}  // namespace troupe
