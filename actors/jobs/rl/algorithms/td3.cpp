#include <fmt/format.h>

#include <troupe/ops.hpp>

#include "actors/jobs/rl/algorithms/box_critics.hpp"
#include "engine/rl/checks.hpp"

namespace troupe::detail {
namespace {

/// Fujimoto et al., "Addressing Function Approximation Error in Actor-Critic Methods" (2018).
class Td3Algorithm final : public BoxCritics {
 public:
  Td3Algorithm(const rl::AlgorithmContext& given, const rl::Td3& td3)
      : BoxCritics(given, td3.replay, "TD3",
                   {{"tau", fmt::to_string(td3.tau)},
                    {"policy_delay", fmt::to_string(td3.policy_delay)},
                    {"exploration_noise", fmt::to_string(td3.exploration_noise)},
                    {"target_noise", fmt::to_string(td3.target_noise)},
                    {"target_noise_clip", fmt::to_string(td3.target_noise_clip)}}),
        exploration_noise_(td3.exploration_noise) {
    for (const double noise : {td3.exploration_noise, td3.target_noise, td3.target_noise_clip})
      require_weight("TD3's noise", noise);
    const Value action = model.policy.mode();
    const std::vector<Variable> actor_parameters = parameters_of({action}, model.critics);
    std::vector<Variable> all = critic_parameters_;
    all.insert(all.end(), actor_parameters.begin(), actor_parameters.end());
    const rl::TargetNetwork target = target_of(all);

    // The critics learn the lesser of the target critics, at a noisy action of the target actor.
    const Value noise = clip(td3.target_noise * random_normal_like(action, new_key()),
                             -td3.target_noise_clip, td3.target_noise_clip);
    const Value next_q = at_next(target(least_q(clip_to_box(action + half_width_ * noise))));
    const Value critic_loss =
        critic_error(scaled(transitions.rewards) + transitions.discounts * next_q);
    add_update({minimize("critic", critic_loss, critic_parameters_)}, {{"critic", critic_loss}});

    // Less often, the actor climbs the first critic, and then all targets follow.
    const Value actor_loss = -mean(substitute(model.critics[0], {{model.actions, action}}));
    add_update({minimize("actor", actor_loss, actor_parameters)}, {{"actor", actor_loss}},
               td3.policy_delay);
    add_update({target.follow(td3.tau)}, {}, td3.policy_delay);
  }

  std::vector<Value> act(const RandomKey& key, const Value& steps) const override {
    const Value action = model.policy.mode();
    const Value noise = (exploration_noise_ * half_width_) * random_normal_like(action, key);
    return {random_at_first(clip_to_box(action + noise), key, steps)};
  }

 private:
  double exploration_noise_;
};

}  // namespace

AlgorithmPtr algorithm_of(const rl::AlgorithmContext& context, const rl::Td3& td3) {
  return std::make_unique<Td3Algorithm>(context, td3);
}

}  // namespace troupe::detail
