#pragma once

#include "actors/jobs/rl/agent_config.hpp"
#include "actors/jobs/rl/rollout.hpp"

namespace troupe::detail {

/// Keeps the statistics that `AgentOptions::normalize_rewards` divides by: those of each
/// environment's discounted sum of the rewards so far in its episode.
class DiscountedReturns {
 public:
  /// `config` must outlive this object.
  explicit DiscountedReturns(const AgentConfig& config);

  Task<> add(const std::vector<Rollout>& rollouts);

 private:
  const AgentConfig& config_;
  Value input_;
  Value update_;
  std::vector<double> totals_;  // For each environment of each worker.
};

}  // namespace troupe::detail
