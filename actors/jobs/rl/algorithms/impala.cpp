#include <fmt/format.h>

#include <troupe/ops.hpp>

#include "actors/jobs/rl/algorithms/actor_critic.hpp"

namespace troupe::detail {
namespace {

/// Espeholt et al., "IMPALA: Scalable Distributed Deep-RL with Importance Weighted Actor-Learner
/// Architectures" (2018).
class ImpalaAlgorithm final : public ActorCritic {
 public:
  ImpalaAlgorithm(const rl::AlgorithmContext& given, const rl::Impala& impala)
      : ActorCritic(given, traits_of(impala, given.options.workers)),
        behavior_log_prob_(given.scope.input("behavior_log_prob", f32, {any_dim})) {
    const rl::Targets targets = rl::vtrace(outcomes_, log_prob_ - by_time(behavior_log_prob_),
                                           {.gamma = given.options.gamma,
                                            .lambda = given.options.lambda,
                                            .rho_bar = impala.rho_bar,
                                            .c_bar = impala.c_bar,
                                            .pg_rho_bar = impala.rho_bar});
    const Value update = optimizer_.apply(gradients_for(targets));
    losses_and_update_ = losses_.followed_by({update});
  }

  std::vector<Value> act(const RandomKey& key, const Value& /*steps*/) const override {
    const Value actions = model.policy.sample(key);
    return {actions, model.policy.log_prob(actions)};
  }

  Task<rl::Losses> learn(const rl::RolloutBatch& batch,
                         const rl::AgentStatus& /*status*/) override {
    Feeds feeds = co_await feed_batch(context.session, batch, Feeds());
    feeds.push_back({behavior_log_prob_, batch.extra(0)});
    const Record results = co_await context.session.async_run(std::move(feeds), losses_and_update_);
    rl::Losses losses;
    losses_.read(results, losses);
    co_return losses;
  }

 private:
  static Traits traits_of(const rl::Impala& impala, int workers) {
    const int batch = impala.batch.value_or(std::max(std::min(workers, 4), workers / 4));
    return {.name = "IMPALA",
            .settings = {{"batch", fmt::to_string(batch)},
                         {"rho_bar", fmt::to_string(impala.rho_bar)},
                         {"c_bar", fmt::to_string(impala.c_bar)}},
            .batch = batch};
  }

  Value behavior_log_prob_;  // Of each action, under the older policy that chose it.
  std::vector<Value> losses_and_update_;
};

}  // namespace

AlgorithmPtr algorithm_of(const rl::AlgorithmContext& context, const rl::Impala& impala) {
  return std::make_unique<ImpalaAlgorithm>(context, impala);
}

}  // namespace troupe::detail
