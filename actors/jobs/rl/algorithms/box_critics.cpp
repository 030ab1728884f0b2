#include "actors/jobs/rl/algorithms/box_critics.hpp"

#include <troupe/autodiff.hpp>
#include <troupe/ops.hpp>

#include "actors/jobs/rl/box_units.hpp"

namespace troupe::detail {

BoxCritics::BoxCritics(const rl::AlgorithmContext& given, const rl::ReplayOptions& replay,
                       std::string name, Metadata settings)
    : OffPolicyAlgorithm(given, replay, std::move(name), std::move(settings)),
      learning_starts_(replay.learning_starts) {
  const auto* box = std::get_if<rl::Box>(&given.environment.actions);
  require(box != nullptr && BoxUnits(*box).is_bounded, "continuous actions with bounds");
  require(model.actions && !model.critics.empty(),
          "a model with actions and critics, as Heads::policy_and_critics gives");
  for (const Value& critic : model.critics)
    require(critic.type() == TensorType{f32, {any_dim}}, "critics that give an f32 for each row");
  const Shape shape{std::ssize(box->low)};
  low_ = given.scope.constant(tensor(box->low, shape));
  high_ = given.scope.constant(tensor(box->high, shape));
  half_width_ = given.scope.constant(BoxUnits(*box).scale);
  critic_parameters_ = parameters_of(model.critics);
}

Value BoxCritics::least_q(const Value& actions) const {
  const std::vector<Value> all = substitute(model.critics, {{model.actions, actions}});
  Value least = all[0];
  for (const Value& q : std::span(all).subspan(1)) least = minimum(least, q);
  return least;
}

Value BoxCritics::critic_error(const Value& target) const {
  const Value fixed = stop_gradient(target);
  Value total = mse_loss(model.critics[0], fixed);
  for (const Value& q : std::span(model.critics).subspan(1)) total = total + mse_loss(q, fixed);
  return total;
}

Value BoxCritics::clip_to_box(const Value& actions) const { return clip(actions, low_, high_); }

Value BoxCritics::random_at_first(const Value& actions, const RandomKey& key,
                                  const Value& steps) const {
  const Value uniform = low_ + (high_ - low_) * random_uniform_like(actions, {~key.seed, key.draw});
  return where(less(steps, learning_starts_), uniform, actions);
}

}  // namespace troupe::detail
