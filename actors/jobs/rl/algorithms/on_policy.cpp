#include "actors/jobs/rl/algorithms/on_policy.hpp"

#include <fmt/format.h>

#include <troupe/autodiff.hpp>
#include <troupe/ops.hpp>

#include "actors/jobs/rl/spaces.hpp"

namespace troupe::detail {
namespace {

rl::BaseAlgorithm::Traits on_policy_traits(rl::BaseAlgorithm::Traits traits,
                                           const rl::AgentOptions& options) {
  traits.settings.insert({{"lambda", fmt::to_string(options.lambda)},
                          {"value_weight", fmt::to_string(options.value_weight)},
                          {"entropy_weight", fmt::to_string(options.entropy_weight)}});
  traits.allows_state = true;
  return traits;
}

}  // namespace

OnPolicy::OnPolicy(const rl::AlgorithmContext& given, Traits traits)
    : BaseAlgorithm(given, on_policy_traits(std::move(traits), given.options)),
      parameters_(given.graph.trainable_variables()),
      optimizer_(given.graph.scope("optimizer"), parameters_, given.optimizer),
      rewards_(given.scope.input("rewards", f32, {any_dim})),
      terminated_(given.scope.input("terminated", boolean, {any_dim})),
      truncated_(given.scope.input("truncated", boolean, {any_dim})),
      next_rows_(given.scope.input("next_rows", i64, {any_dim})) {
  require(model.value && !model.action_values,
          "a model with a policy and a value, as Heads::policy_and_value gives");
  const TensorType type = actions_type(given.environment.actions, any_dim);
  actions_ = given.scope.input("actions", type.dtype, type.shape);
}

Value OnPolicy::by_time(const Value& rows) const {
  return reshape(context.scope.enter(rows), {context.options.rollout_steps, any_dim});
}

Value OnPolicy::ended() const { return maximum(terminated_, truncated_); }

rl::Outcomes OnPolicy::outcomes(const Value& values, const Value& final_values) const {
  return {.reward = by_time(scaled(rewards_)),
          .value = by_time(values),
          .next_value = by_time(gather(concat({values, final_values}, 0), next_rows_)),
          .terminated = by_time(terminated_),
          .truncated = by_time(truncated_)};
}

void OnPolicy::feed_columns(const rl::RolloutBatch& batch, Feeds& feeds) const {
  using rl::Trajectory;
  feeds.insert(feeds.end(), {{actions_, batch.column(&Trajectory::actions)},
                             {rewards_, batch.column(&Trajectory::rewards)},
                             {terminated_, batch.column(&Trajectory::terminated)},
                             {truncated_, batch.column(&Trajectory::truncated)},
                             {next_rows_, batch.next_rows()}});
}

void OnPolicy::feed_model(Tensor observations, const Tensor& states, Feeds& feeds) const {
  feeds.push_back({model.observations, std::move(observations)});
  if (states) feeds.push_back({model.state, states});
}

Value OnPolicy::explained_variance(const Value& values, const Value& targets) {
  const auto spread = [](const Value& x) { return variance(reshape(x, {any_dim}), 0); };
  const Value total = spread(targets);
  return where(greater(total, 1e-12), 1 - spread(targets - values) / total, 0);
}

std::vector<Value> OnPolicy::gradients_of(const Value& loss) {
  const std::vector<Value> all = gradients(loss, parameters_);
  losses_.add("gradient_norm", optim::global_norm(all));
  return clipped(all);
}

}  // namespace troupe::detail
