#include <troupe/rl/ppo_loss.hpp>

#include <troupe/ops.hpp>

#include "engine/rl/checks.hpp"

namespace troupe::rl {

using namespace detail;

PpoLoss ppo_loss(const Distribution& policy, const Arg& value, const PpoBatch& batch,
                 const PpoLossOptions& options) {
  require_positive("clip", options.clip);
  require_positive("value_clip", options.value_clip.value_or(1));
  require_weight("value_weight", options.value_weight);
  require_weight("entropy_weight", options.entropy_weight);
  const Value log_prob = policy.log_prob(batch.actions);
  Value advantage = batch.targets.advantage;
  require_same_shape("ppo_loss", {log_prob, batch.old_log_prob, advantage, value,
                                  options.value_clip ? batch.old_value : value});
  if (options.normalize_advantages) {
    const Value spread = sqrt(variance(flatten(advantage, 0), 1, {.correction = 1}));
    advantage = (advantage - mean(advantage)) / (spread + 1e-8);
  }

  const Value log_ratio = log_prob - batch.old_log_prob;
  const Value ratio = exp(log_ratio);
  const Value gain = advantage * ratio;
  const Value clipped_gain = advantage * clip(ratio, 1 - options.clip, 1 + options.clip);
  Value predicted = value;
  if (const std::optional<double> most = options.value_clip)
    predicted = batch.old_value + clip(value - batch.old_value, -*most, *most);

  PpoLoss loss{.policy = -mean(minimum(gain, clipped_gain)),
               .value = mse_loss(predicted, batch.targets.value),
               .entropy = mean(policy.entropy()),
               .approx_kl = mean(ratio - 1 - log_ratio),
               .clip_fraction = mean(cast(greater(abs(ratio - 1), options.clip), ratio.dtype()))};
  loss.total = loss.policy + options.value_weight * loss.value;
  if (options.entropy_weight > 0) loss.total = loss.total - options.entropy_weight * loss.entropy;
  return loss;
}

}  // namespace troupe::rl
