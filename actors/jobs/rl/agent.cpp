#include <troupe/rl/agent.hpp>

#include "actors/core/supervision/supervisor_actor.hpp"
#include "actors/jobs/rl/learner.hpp"

namespace troupe::rl {

using namespace detail;

Agent::Agent(const Parent& parent, const Graph& graph, Model model, EnvironmentSpec environment,
             AgentOptions options)
    : root_(SupervisorActor::start_owned(parent, options.supervisor)) {
  learner_ = std::make_shared<Learner>(
      root_,
      AgentConfig(root_, graph, std::move(model), std::move(environment), std::move(options)));
}

std::shared_ptr<Endpoint> Agent::endpoint() const { return learner_->endpoint(); }

void Agent::start_run(Reply<AgentStatus>& reply) const {
  learner_->run("learner", root_,
                converting<void>(reply, [learner = learner_](auto) { return learner->status(); }));
}

AgentStatus Agent::run() const {
  return block<AgentStatus>(*endpoint(), "run", [&](auto& reply) { start_run(reply); });
}

void Agent::request_stop() const noexcept { learner_->stop_collecting(); }

Checkpoint Agent::checkpoint() const { return learner_->checkpoint(); }
void Agent::export_policies() const { learner_->export_policies(); }

Task<Evaluation> Agent::async_evaluate(EvaluationOptions options) const {
  const AgentConfig& config = learner_->config();
  return rl::async_evaluate(root_, config.workers_session, config.model, config.environment,
                            std::move(options));
}

Evaluation Agent::evaluate(const EvaluationOptions& options) const {
  const AgentConfig& config = learner_->config();
  return rl::evaluate(root_, config.workers_session, config.model, config.environment, options);
}

const Session& Agent::session() const noexcept { return learner_->config().session; }
const SummaryWriter& Agent::logs() const { return learner_->logs(); }

}  // namespace troupe::rl
