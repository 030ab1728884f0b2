#include "actors/jobs/rl/algorithms/actor_critic.hpp"

#include <troupe/ops.hpp>

namespace troupe::detail {

std::vector<Value> ActorCritic::gradients_for(const rl::Targets& targets) {
  const Value policy = -mean(log_prob_ * targets.advantage);
  const Value value = mse_loss(outcomes_.value, targets.value);
  const Value entropy = mean(config_.model.policy.entropy());
  losses_.add("policy", policy);
  losses_.add("value", value);
  losses_.add("entropy", entropy);
  const rl::AgentOptions& options = config_.options;
  return clipped_gradients(policy + options.value_weight * value -
                           options.entropy_weight * entropy);
}

}  // namespace troupe::detail
