#include "actors/jobs/rl/algorithms/actor_critic.hpp"

#include <troupe/ops.hpp>

namespace troupe::detail {

ActorCritic::ActorCritic(const rl::AlgorithmContext& given, Traits traits)
    : OnPolicy(given, std::move(traits)),
      final_values_(given.scope.input("final_values", f32, {any_dim})) {
  const std::vector<Value> outputs =
      rl::unroll({model.policy.log_prob(actions_), model.value, model.policy.entropy()}, model,
                 by_time(ended()));
  log_prob_ = by_time(outputs[0]);
  outcomes_ = outcomes(outputs[1], final_values_);
  entropy_ = mean(outputs[2]);
}

std::vector<Value> ActorCritic::gradients_for(const rl::Targets& targets) {
  const Value policy = -mean(log_prob_ * targets.advantage);
  const Value value = mse_loss(outcomes_.value, targets.value);
  losses_.add("policy", policy);
  losses_.add("value", value);
  losses_.add("entropy", entropy_);
  losses_.add("explained_variance", explained_variance(outcomes_.value, targets.value));
  const rl::AgentOptions& options = context.options;
  return gradients_of(policy + options.value_weight * value - options.entropy_weight * entropy_);
}

Task<Feeds> ActorCritic::feed_batch(const Session& session, const rl::RolloutBatch& batch,
                                    Feeds feeds) const {
  const Tensor states = batch.states();
  const auto states_of = [&](std::int64_t begin, std::int64_t end) {
    return states ? states.rows(begin, end) : Tensor();
  };
  Feeds finals = feeds;
  feed_model(batch.observations(batch.steps(), batch.rows()),
             states_of(batch.steps(), batch.rows()), finals);
  const Tensor final_values = co_await session.async_run(std::move(finals), model.value);
  feeds.push_back({final_values_, final_values});
  feed_model(batch.observations(0, batch.steps()),
             states_of(0, batch.steps() / context.options.rollout_steps), feeds);
  feed_columns(batch, feeds);
  co_return feeds;
}

}  // namespace troupe::detail
