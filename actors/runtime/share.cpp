#include <boost/asio/co_spawn.hpp>

#include <troupe/cluster.hpp>

#include "actors/net/channel.hpp"
#include "actors/runtime/agreement.hpp"
#include "actors/runtime/replica.hpp"
#include "actors/services/queues/input_stage_state.hpp"
#include "actors/services/session/session_actor.hpp"

namespace troupe {

using namespace detail;

namespace {

Task<> agree_and_share_variables(Channel ranks, Graph graph, VariableStore store,
                                 std::string pipeline) {
  std::vector<Value> updates;
  for (const Node* node : graph.impl()->nodes()) {
    if (is_descent(*node)) updates.push_back(handle_of(*node));
  }
  JobSettings settings = settings_of(graph, updates);
  settings["the pipeline"] = std::move(pipeline);
  co_await agree(ranks, std::move(settings));
  co_await share_variables(ranks, store, graph.variables());
}

}  // namespace

void Cluster::share(const Session& session, const InputStage& stage) const {
  ClusterActor& cluster = own_channel().cluster();
  SessionActor& actor = *SessionActor::of(session);
  if (actor.host() != cluster.host())
    fail(Errc::invalid_argument, "the session is not of the cluster's runtime");
  const std::optional<Channel> ranks = Channel::next(*cluster.host(), "session");
  if (!ranks) return;
  block<void>(cluster, "share", [&](Reply<void>& reply) {
    asio::co_spawn(asio::any_io_executor(EndpointExecutor(actor_, false)),
                   agree_and_share_variables(*ranks, actor.graph(), session.variables(),
                                             InputStageState::of(stage).describe()),
                   [&cluster, reply = std::move(reply)](std::exception_ptr error) mutable {
                     if (error) cluster.stop_job(error);
                     reply.answer(error ? cluster.cause() : nullptr, {});
                   });
  });
  actor.intercept_runs(std::make_unique<Replica>(*ranks));
  InputStageState::of(stage).share(rank(), size());
}

}  // namespace troupe
