#include <troupe/rl/model.hpp>

#include <numbers>

#include <troupe/nn.hpp>
#include <troupe/ops.hpp>
#include <troupe/rl/normalizer.hpp>

#include "actors/rl/spaces.hpp"
#include "engine/tensor/fail.hpp"
#include "engine/tensor/shapes.hpp"

namespace troupe::rl {

using namespace detail;

namespace {

Value tower(const Graph& scope, Value x, const MlpOptions& options, Index outputs, double gain) {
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
  constexpr double gain = 0.01;  // So that the first policy prefers nothing.
  if (const auto* discrete = std::get_if<Discrete>(&actions))
    return Distribution::categorical(tower(scope, x, options, discrete->count, gain));
  const Index size = std::ssize(std::get<Box>(actions).low);
  return Distribution::gaussian(tower(scope, x, options, size, gain),
                                scope.variable("log_deviation", {f32, {size}}, init::constant(0)));
}

}  // namespace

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
          squeeze(tower(scope.scope("value"), x, options, 1, 1), 1), updates};
}

}  // namespace troupe::rl
