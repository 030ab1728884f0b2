#include "actors/jobs/rl/discounted_returns.hpp"

namespace troupe::detail {

DiscountedReturns::DiscountedReturns(const AgentConfig& config) : config_(config) {
  if (!config.returns) return;
  input_ = config.scope.input("new_returns", f64, {any_dim});
  update_ = config.returns->update(input_);
  totals_.resize(config.options.workers * config.options.environments);
}

Task<> DiscountedReturns::add(const std::vector<Rollout>& rollouts) {
  const auto environments = static_cast<std::size_t>(config_.options.environments);
  std::vector<double> returns;
  for (const Rollout& rollout : rollouts) {
    const std::span<const float> rewards = rollout.trajectory.rewards.values<float>();
    const std::span<const bool> terminated = rollout.trajectory.terminated.values<bool>();
    const std::span<const bool> truncated = rollout.trajectory.truncated.values<bool>();
    for (std::size_t row = 0; row < rewards.size(); ++row) {
      double& total = totals_[(rollout.worker * environments) + (row % environments)];
      returns.push_back(total = (total * config_.options.gamma) + rewards[row]);
      if (terminated[row] || truncated[row]) total = 0;
    }
  }
  const Feeds feeds{{input_, tensor(returns, {std::ssize(returns)})}};
  co_await config_.session.async_run(feeds, update_);
}

}  // namespace troupe::detail
