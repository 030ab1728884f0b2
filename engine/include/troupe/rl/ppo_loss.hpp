#pragma once

#include <optional>

#include <troupe/rl/distribution.hpp>
#include <troupe/rl/targets.hpp>

namespace troupe::rl {

/// Rows of a rollout, with what the model that played made of them.
struct PpoBatch {
  Value actions;
  Value old_log_prob;  ///< Of `actions`, under the policy that played.
  Value old_value;     ///< Only `value_clip` needs it.
  Targets targets;
};

struct PpoLossOptions {
  double clip = 0.2;                 ///< How far a probability ratio may move from 1.
  std::optional<double> value_clip;  ///< How far a value may count as having moved.
  double value_weight = 0.5;         ///< See `PpoLoss::total`.
  double entropy_weight = 0;         ///< See `PpoLoss::total`.
  bool normalize_advantages = true;  ///< Over the batch, unless it has just one row.
};

/// Means over the rows.
struct PpoLoss {
  Value total;   ///< `policy + value_weight * value - entropy_weight * entropy`.
  Value policy;  ///< The clipped objective, negated.
  Value value;   ///< The squared error.
  Value entropy;
  Value approx_kl;      ///< An estimate of the divergence from the policy that played.
  Value clip_fraction;  ///< The share of rows whose ratio was clipped.
};

/// PPO's clipped objective (Schulman et al., 2017), as Stable-Baselines3 computes it. `value` has
/// one number for each row, as have all of `batch` but its actions.
PpoLoss ppo_loss(const Distribution& policy, const Arg& value, const PpoBatch& batch,
                 const PpoLossOptions& options = {});

}  // namespace troupe::rl
