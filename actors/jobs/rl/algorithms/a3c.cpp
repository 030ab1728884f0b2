#include <troupe/ops.hpp>

#include "actors/jobs/rl/agent_config.hpp"
#include "actors/jobs/rl/algorithms/actor_critic.hpp"
#include "engine/tensor/shapes.hpp"

namespace troupe::detail {
namespace {

/// Mnih et al., "Asynchronous Methods for Deep Reinforcement Learning" (2016). Workers compute the
/// gradients, and the learner applies their mean. A trajectory's extras are its losses, and then a
/// gradient for each parameter.
class A3cAlgorithm final : public ActorCritic {
 public:
  A3cAlgorithm(const rl::AlgorithmContext& given, int batch)
      : ActorCritic(
            given,
            {.name = "A3C", .settings = {{"batch", std::to_string(batch)}}, .batch = batch}) {
    const rl::Targets targets = rl::gae(outcomes_, {given.options.gamma, given.options.lambda});
    const std::vector<Value> gradients = gradients_for(targets);
    losses_and_gradients_ = losses_.followed_by(gradients);
    variables_read_ = variables_read_by(losses_and_gradients_);

    const Graph scope = given.scope.scope("gradient");
    std::vector<Value> means;
    for (const Variable& parameter : parameters_) {
      gradient_inputs_.push_back(
          scope.input(parameter.name(), parameter.dtype(), with_rows(batch, parameter.shape())));
      means.push_back(mean(gradient_inputs_.back(), 0));
    }
    update_ = optimizer_.apply(means);
  }

  std::vector<Variable> published() const override { return variables_read_; }

  Task<> prepare(rl::Trajectory& trajectory, const rl::Weights& weights) const override {
    const Session& session = context.workers_session;
    const rl::RolloutBatch own({trajectory});
    Feeds feeds = co_await feed_batch(session, own, weights.feeds(variables_read_));
    trajectory.extras = co_await session.async_run(std::move(feeds), losses_and_gradients_);
  }

  Task<rl::Losses> learn(const rl::RolloutBatch& batch,
                         const rl::AgentStatus& /*status*/) override {
    std::vector<Record> results;
    for (const rl::Trajectory& one : batch.trajectories()) results.push_back(one.extras);
    const Record stacked = stack_records(results);
    Feeds feeds;
    for (std::size_t i = 0; i < gradient_inputs_.size(); ++i)
      feeds.push_back({gradient_inputs_[i], stacked[losses_.size() + i]});
    co_await context.session.async_run(std::move(feeds), update_);
    rl::Losses losses;
    losses_.read(results.back(), losses);
    co_return losses;
  }

 private:
  // For the workers.
  std::vector<Value> losses_and_gradients_;
  std::vector<Variable> variables_read_;
  // For the learner. Each input takes one parameter's gradients from a whole batch.
  std::vector<Value> gradient_inputs_;
  Value update_;
};

}  // namespace

AlgorithmPtr algorithm_of(const rl::AlgorithmContext& context, const rl::A3c& a3c) {
  return std::make_unique<A3cAlgorithm>(context,
                                        a3c.batch.value_or((context.options.workers + 15) / 16));
}

}  // namespace troupe::detail
