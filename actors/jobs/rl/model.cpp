#include <troupe/rl/model.hpp>

#include <cmath>
#include <numbers>

#include <troupe/nn.hpp>
#include <troupe/ops.hpp>
#include <troupe/rl/normalizer.hpp>

#include "actors/jobs/rl/action_parts.hpp"
#include "actors/jobs/rl/agent_format.hpp"
#include "actors/jobs/rl/spaces.hpp"
#include "engine/tensor/fail.hpp"
#include "engine/tensor/shapes.hpp"

namespace troupe::rl {

using namespace detail;

namespace {

Value tanh_layers(const Graph& scope, Value x, const MlpOptions& options, Index outputs,
                  double gain) {
  int layer = 0;
  for (const Index width : options.hidden) {
    if (width < 1) fail(Errc::invalid_argument, "a hidden layer cannot have {} units", width);
    x = tanh(nn::Dense(scope.scope(fmt::format("hidden{}", layer++)), x.shape()[1], width,
                       init::orthogonal(std::numbers::sqrt2))(x));
  }
  return nn::Dense(scope.scope("output"), x.shape()[1], outputs, init::orthogonal(gain))(x);
}

Distribution policy_of(const Graph& scope, const Value& x, const ActionSpace& actions,
                       const MlpOptions& options) {
  constexpr double gain = 0.01;  // So that the initial policy hardly prefers any action.
  if (const auto* discrete = std::get_if<Discrete>(&actions))
    return Distribution::categorical(tanh_layers(scope, x, options, discrete->count, gain));
  const Box& box = std::get<Box>(actions);
  return box_policy(scope, box, tanh_layers(scope, x, options, std::ssize(box.low), gain));
}

/// The action that an output of 0 stands for, and the distance from there to that of an output
/// of 1.
std::pair<double, double> center_and_scale(double low, double high) {
  // A wider range counts as unbounded, since people write the largest float for "no bound". A range
  // below the reciprocal is not scaled by its width either, since the gradient divides by the
  // scale.
  constexpr double widest = 1e30;
  const double width = high - low;
  if (width > 1 / widest && width < widest) return {low + (width / 2), width / 2};
  const double center = std::clamp(0.0, low, high);
  return {center, std::clamp(std::abs(center), 1.0, widest)};
}

}  // namespace

// The center and the scale are saved with the weights, which mean nothing without them.
Distribution box_policy(const Graph& scope, const Box& box, const Value& mean) {
  if (!has_actions(box))
    fail(Errc::invalid_argument, "a box needs a low and a high bound, in that order");
  const Shape shape{std::ssize(box.low)};
  if (mean.rank() == 0 || mean.shape()[mean.rank() - 1] != shape[0]) {
    fail(Errc::shape_mismatch, "the box has {} numbers, but the policy's mean is {}", shape[0],
         mean.type());
  }
  std::vector<float> centers;
  std::vector<float> scales;
  for (std::size_t i = 0; i < box.low.size(); ++i) {
    const auto [center, scale] = center_and_scale(box.low[i], box.high[i]);
    centers.push_back(static_cast<float>(center));
    scales.push_back(static_cast<float>(scale));
  }
  const Value center =
      scope.variable(action_center_name, tensor(centers, shape), {.trainable = false});
  const Value scale =
      scope.variable(action_scale_name, tensor(scales, shape), {.trainable = false});
  const Value log_deviation = scope.variable(log_deviation_name, {f32, shape}, init::constant(0));
  return Distribution::gaussian((mean * scale) + center, log_deviation + log(scale));
}

Signature policy_signature(const Model& model, const EnvironmentSpec& spec) {
  require_valid(spec);
  Signature signature{{{"observations", model.observations}},
                      environment_actions(spec, model.policy.mode())};
  signature.outputs.push_back({"value", model.value});
  return signature;
}

Model mlp(const Graph& scope, const EnvironmentSpec& spec, const MlpOptions& options) {
  require_valid(spec);
  const auto& [dtype, shape] = spec.observation;
  const Value observations = scope.input("observations", dtype, with_rows(any_dim, shape));
  Value x = dtype == u8 ? cast(observations, f32) * (1.0 / 255) : cast(observations, f32);
  std::vector<Value> updates;
  if (options.normalize) {
    const Normalizer normalizer(scope.scope("normalizer"), shape);
    x = normalizer(observations);
    updates.push_back(normalizer.update(observations));
  }
  x = flatten(x);
  return {observations, policy_of(scope.scope("policy"), x, spec.actions, options),
          squeeze(tanh_layers(scope.scope("value"), x, options, 1, 1), 1), updates};
}

}  // namespace troupe::rl
