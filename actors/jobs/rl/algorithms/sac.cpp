#include <troupe/autodiff.hpp>
#include <troupe/ops.hpp>

#include "actors/jobs/rl/algorithms/box_critics.hpp"
#include "actors/runtime/agreement.hpp"

namespace troupe::detail {
namespace {

/// Haarnoja et al., "Soft Actor-Critic Algorithms and Applications" (2018).
class SacAlgorithm final : public BoxCritics {
 public:
  SacAlgorithm(const rl::AlgorithmContext& given, const rl::Sac& sac)
      : BoxCritics(given, sac.replay, "SAC",
                   {{"tau", fmt::format("{}", sac.tau)},
                    {"target_entropy", text_of(sac.target_entropy)}}) {
    const rl::TargetNetwork target = target_of(critic_parameters_);
    const Variable log_alpha = given.scope.variable("log_alpha", scalar(0.F));
    const Value alpha = exp(log_alpha);

    // The critics learn the soft Bellman target, with the next action from the present policy.
    const rl::Sample next = draw();
    const Value next_q = substitute(at_next(target(least_q(model.actions))),
                                    {{model.actions, at_next(next.actions)}});
    const Value soft_value = next_q - alpha * at_next(next.log_prob);
    const Value critic_loss =
        0.5 * critic_error(scaled(transitions.rewards) + transitions.discounts * soft_value);
    add_update({minimize("critic", critic_loss, critic_parameters_)}, {{"critic", critic_loss}});

    // The actor then seeks the new critics' value and entropy, whose weight is steered to a target.
    const rl::Sample now = draw();
    const Value actor_loss = mean(alpha * now.log_prob - least_q(now.actions));
    const Value entropy = -mean(now.log_prob);
    const double wanted = sac.target_entropy.value_or(-static_cast<double>(half_width_.shape()[0]));
    require(std::isfinite(wanted), "a finite target_entropy");
    const Value alpha_loss = log_alpha * (stop_gradient(entropy) - wanted);
    add_update({minimize("actor", actor_loss, parameters_of({now.actions}, model.critics)),
                minimize("alpha", alpha_loss, {log_alpha}), target.follow(sac.tau)},
               {{"actor", actor_loss}, {"entropy", entropy}, {"alpha", alpha}});
  }

  std::vector<Value> act(const RandomKey& key, const Value& steps) const override {
    return {random_at_first(model.policy.sample(key), key, steps)};
  }

 private:
  /// Actions that carry gradients. Their log-probabilities are as for a box from -1 to 1, so that
  /// the environment's units do not change the bonus.
  rl::Sample draw() {
    const rl::Sample sample = model.policy.rsample(new_key());
    return {sample.actions, sample.log_prob + sum(log(half_width_))};
  }
};

}  // namespace

AlgorithmPtr algorithm_of(const rl::AlgorithmContext& context, const rl::Sac& sac) {
  return std::make_unique<SacAlgorithm>(context, sac);
}

}  // namespace troupe::detail
