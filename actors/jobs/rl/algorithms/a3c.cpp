#include <troupe/ops.hpp>

#include "actors/jobs/rl/algorithms/actor_critic.hpp"
#include "engine/tensor/shapes.hpp"

namespace troupe::detail {
namespace {

/// Workers compute the gradients, and the learner applies their mean. What a worker sends is its
/// losses, then a gradient for each parameter, and last its observations for `Model::updates`.
class A3cAlgorithm final : public ActorCritic {
 public:
  A3cAlgorithm(const AgentConfig& config, const rl::A3c& a3c)
      : ActorCritic(config, {.batch = a3c.batch.value_or((config.options.workers + 15) / 16)}),
        a3c_(a3c) {
    const rl::Targets targets = rl::gae(outcomes_, {config.options.gamma, config.options.lambda});
    const std::vector<Value> gradients = gradients_for(targets);
    losses_and_gradients_ = losses_.followed_by(gradients);
    variables_read_ = config.variables_read_by(losses_and_gradients_);

    const Graph scope = config.scope.scope("gradient");
    std::vector<Value> means;
    for (const Variable& parameter : parameters_) {
      gradient_inputs_.push_back(scope.input(parameter.name(), parameter.dtype(),
                                             with_rows(traits().batch, parameter.shape())));
      means.push_back(mean(gradient_inputs_.back(), 0));
    }
    update_ = optimizer_.apply(means);
  }

  std::string describe() const override { return fmt::format("A3C({})", text_of(a3c_.batch)); }

  Task<Record> prepare(const rl::Trajectory& trajectory,
                       const rl::Weights& weights) const override {
    const Record columns = co_await BaseAlgorithm::prepare(trajectory, weights);
    const Record rows = as_rows(std::span(&columns, 1));
    const Session& session = config_.workers_session;
    Feeds feeds = weights.feeds(variables_read_);
    feeds = co_await feed_rows(session, rows, std::move(feeds));
    Record result = co_await session.async_run(std::move(feeds), losses_and_gradients_);
    result.push_back(rows[observations]);
    co_return result;
  }

  Task<Losses> learn(std::vector<Record> batch, std::int64_t /*version*/) const override {
    const Record stacked = stack_records(batch);
    const std::span<const Tensor> gradients = std::span(stacked).subspan(losses_.size());
    const Record observations_by_rollout{stacked.back()};
    Feeds feeds;
    for (std::size_t i = 0; i < gradient_inputs_.size(); ++i)
      feeds.push_back({gradient_inputs_[i], gradients[i]});
    co_await config_.session.async_run(std::move(feeds), update_);
    Tensor observation_rows = as_rows(std::span(&observations_by_rollout, 1)).front();
    co_await run_model_updates(std::move(observation_rows));
    co_return losses_.read(batch.back());
  }

 private:
  rl::A3c a3c_;
  // For the workers.
  std::vector<Value> losses_and_gradients_;
  std::vector<Variable> variables_read_;
  // For the learner. Each input takes one parameter's gradients from a whole batch.
  std::vector<Value> gradient_inputs_;
  Value update_;
};

}  // namespace

std::unique_ptr<BaseAlgorithm> make_algorithm(const AgentConfig& config, const rl::A3c& a3c) {
  return std::make_unique<A3cAlgorithm>(config, a3c);
}

}  // namespace troupe::detail
