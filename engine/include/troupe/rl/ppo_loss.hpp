#pragma once

#include <optional>

#include <troupe/rl/distribution.hpp>
#include <troupe/rl/targets.hpp>

namespace troupe::rl {

/// Rows of a rollout, with the outputs of the model that collected them.
struct PpoBatch {
  Value actions{};
  Value old_log_prob{};  ///< Of `actions`, under the policy that collected them.
  Value old_value{};     ///< Only `value_clip` needs it.
  Targets targets{};
};

struct PpoLossOptions {
  double clip = 0.2;                   ///< How far a probability ratio may move from 1.
  std::optional<double> value_clip{};  ///< Clips a value to this distance from `old_value`.
  double value_weight = 0.5;           ///< See `PpoLoss::total`.
  double entropy_weight = 0;           ///< See `PpoLoss::total`.
  bool normalize_advantages = true;    ///< Over the batch, unless it has just one row.
};

/// Each member is a mean over the rows.
struct PpoLoss {
  Value total{};   ///< `policy + value_weight * value - entropy_weight * entropy`.
  Value policy{};  ///< The clipped objective, negated.
  Value value{};   ///< The squared error.
  Value entropy{};
  Value approx_kl{};      ///< Estimates the KL divergence from the collecting policy.
  Value clip_fraction{};  ///< The share of rows whose ratio was clipped.
};

/// PPO's clipped objective (Schulman et al., 2017), as Stable-Baselines3 computes it. `value`, and
/// every member of `batch` except the actions, has one number for each row.
PpoLoss ppo_loss(const Distribution& policy, const Arg& value, const PpoBatch& batch,
                 const PpoLossOptions& options = {});

}  // namespace troupe::rl
