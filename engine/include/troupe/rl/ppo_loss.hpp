#pragma once

#include <optional>

#include <troupe/rl/distribution.hpp>
#include <troupe/rl/targets.hpp>

namespace troupe::rl {

/// Rows of a rollout, with what the model that played made of them.
struct PpoBatch {
  Value actions;
  Value old_log_prob;
  Value old_value;  ///< Only `value_clip` needs it.
  Targets targets;
};

struct PpoLossOptions {
  double clip = 0.2;
  std::optional<double> value_clip;  ///< How far a value may count as having moved.
  double value_weight = 0.5;
  double entropy_weight = 0;
  bool normalize_advantages = true;  ///< Over the batch, which then needs two rows.
};

/// Means over the rows.
struct PpoLoss {
  Value total;  ///< `policy + value_weight * value - entropy_weight * entropy`.
  Value policy;
  Value value;  ///< The squared error.
  Value entropy;
  Value approx_kl;
  Value clip_fraction;
};

/// PPO's clipped objective (Schulman et al., 2017), as Stable-Baselines3 computes it.
PpoLoss ppo_loss(const Distribution& policy, const Arg& value, const PpoBatch& batch,
                 const PpoLossOptions& options = {});

}  // namespace troupe::rl
