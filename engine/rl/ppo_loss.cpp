#include <troupe/rl/ppo_loss.hpp>

#include <troupe/ops.hpp>

#include "engine/ops/internal.hpp"
#include "engine/ops/view.hpp"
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
  // Shapes must be equal, since broadcasting `[n]` with `[n, 1]` would silently give a wrong
  // result.
  const auto checked = [&](const Value& part) {
    return require_same_shape("ppo_loss", Arg(part, value.where()), log_prob);
  };
  Value advantage = checked(batch.targets.advantage);
  if (options.normalize_advantages) {
    const Value all = flatten(advantage, 0);
    const Value spread = sqrt(variance(all, 1, {.correction = 1}));
    const Value has_spread = greater(count_along(all, {1}), 1);
    advantage = where(has_spread, (advantage - mean(advantage)) / (spread + 1e-8), advantage);
  }

  const Value log_ratio = log_prob - checked(batch.old_log_prob);
  const Value ratio = exp(log_ratio);
  const Value gain = advantage * ratio;
  const Value clipped_gain = advantage * clip(ratio, 1 - options.clip, 1 + options.clip);
  Value predicted = checked(value);
  if (const std::optional<double> most = options.value_clip) {
    const Value old_value = checked(batch.old_value);
    predicted = old_value + clip(predicted - old_value, -*most, *most);
  }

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
