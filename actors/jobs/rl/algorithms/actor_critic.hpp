#pragma once

#include "actors/jobs/rl/algorithms/on_policy.hpp"

namespace troupe::detail {

/// The policy-gradient loss that IMPALA and A3C share, over a whole batch at once. They differ in
/// their targets, and in whether the learner or the workers compute the gradients.
class ActorCritic : public OnPolicy {
 protected:
  ActorCritic(const rl::AlgorithmContext& given, Traits traits);

  /// The loss's clipped gradients. Its terms are added to `losses_`.
  std::vector<Value> gradients_for(const rl::Targets& targets);
  /// Adds to `feeds` all that the loss needs of `batch`. It runs the model once in `session`, for
  /// the values of the final observations.
  Task<Feeds> feed_batch(const Session& session, const rl::RolloutBatch& batch, Feeds feeds) const;

  // Under the present weights, as `[time, environment]`.
  Value log_prob_;  ///< Of the actions that were taken.
  rl::Outcomes outcomes_;

 private:
  Value final_values_;
  Value entropy_;
};

}  // namespace troupe::detail
