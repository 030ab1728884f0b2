#include <fmt/format.h>

#include <troupe/autodiff.hpp>
#include <troupe/ops.hpp>
#include <troupe/rl/off_policy.hpp>

#include "actors/jobs/rl/algorithms/algorithms.hpp"
#include "engine/rl/checks.hpp"

namespace troupe::detail {
namespace {

/// Mnih et al., "Human-level control through deep reinforcement learning" (2015), with the double
/// Q-learning of van Hasselt et al. (2016).
class DqnAlgorithm final : public rl::OffPolicyAlgorithm {
 public:
  DqnAlgorithm(const rl::AlgorithmContext& given, const rl::Dqn& dqn)
      : OffPolicyAlgorithm(given, dqn.replay, "DQN",
                           {{"target_every", fmt::to_string(dqn.target_every)},
                            {"exploration_steps", fmt::to_string(dqn.exploration_steps)},
                            {"final_epsilon", fmt::to_string(dqn.final_epsilon)},
                            {"is_double", fmt::to_string(dqn.is_double)}}),
        dqn_(dqn) {
    const Value& q = model.action_values;
    const auto* actions = std::get_if<rl::Discrete>(&given.environment.actions);
    require(actions != nullptr, "one discrete choice of actions");
    require(q && q.type() == TensorType{f32, {any_dim, actions->count}},
            "a model with a value for each action, as Heads::action_values gives");
    require(dqn.exploration_steps >= 1, "exploration_steps of at least 1");
    require_fraction("final_epsilon", dqn.final_epsilon);
    const std::vector<Variable> parameters = parameters_of({q});
    const rl::TargetNetwork target = target_of(parameters);

    const auto pick = [](const Value& values, const Value& chosen) {
      return squeeze(gather_elements(values, unsqueeze(chosen, 1), 1), 1);
    };
    const Value best = model.policy.mode();
    const Value next_q = at_next(pick(target(q), dqn.is_double ? best : target(best)));
    const Value wanted = scaled(transitions.rewards) + transitions.discounts * next_q;
    const Value taken = pick(q, transitions.actions);
    const Value loss = huber_loss(taken, stop_gradient(wanted));
    add_update({minimize("q", loss, parameters)}, {{"value", loss}, {"mean_q", mean(taken)}});
    add_update({target.follow()}, {}, dqn.target_every);
  }

  std::vector<Value> act(const RandomKey& key, const Value& steps) const override {
    const Value progress = cast(steps, f32) / static_cast<double>(dqn_.exploration_steps);
    const Value falling = maximum(1 - (1 - dqn_.final_epsilon) * progress, dqn_.final_epsilon);
    const Value epsilon = where(less(steps, dqn_.replay.learning_starts), 1, falling);
    // With equal values, the policy is uniform over the actions that its mask allows.
    const Value& q = model.action_values;
    const Value random = substitute(model.policy.sample(key), {{q, full_like(q, 0)}});
    const Value chance = random_uniform_like(max(q, 1), {~key.seed, key.draw});
    return {where(less(chance, epsilon), random, model.policy.mode())};
  }

 private:
  rl::Dqn dqn_;
};

}  // namespace

AlgorithmPtr algorithm_of(const rl::AlgorithmContext& context, const rl::Dqn& dqn) {
  return std::make_unique<DqnAlgorithm>(context, dqn);
}

}  // namespace troupe::detail
