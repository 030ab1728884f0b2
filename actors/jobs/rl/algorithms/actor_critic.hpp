#pragma once

#include "actors/jobs/rl/base_algorithm.hpp"

namespace troupe::detail {

/// The policy-gradient loss that IMPALA and A3C share. They differ in their targets, and in whether
/// the learner or the workers compute the gradients.
class ActorCritic : public BaseAlgorithm {
 protected:
  using BaseAlgorithm::BaseAlgorithm;

  /// The loss's clipped gradients. Its terms are added to `losses_`.
  std::vector<Value> gradients_for(const rl::Targets& targets);

  /// Of `actions_` under the present policy, as `[time, environment]`.
  Value log_prob_ = by_time(config_.model.policy.log_prob(actions_));
};

}  // namespace troupe::detail
