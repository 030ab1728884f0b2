#include "kernels/cpu/real/real.hpp"

namespace troupe::kernels::real {
namespace {

using Kind = OptimizerStep::Kind;

// One pass over weights, moments and gradient, with no temporary.
template <Kind K>
void apply_optimizer_as(const OptimizerStep& step, OptimizerState state, const Real* gradient,
                        Range range) {
  const auto rate = static_cast<Real>(step.rate);
  const auto first_decay = static_cast<Real>(step.first_decay);
  const auto first_gain = static_cast<Real>(K == Kind::adam ? 1 - step.first_decay : 1);
  const auto second_decay = static_cast<Real>(step.second_decay);
  const auto second_gain = static_cast<Real>(1 - step.second_decay);
  const auto epsilon = static_cast<Real>(step.epsilon);
  const auto weight_scale = static_cast<Real>(step.weight_scale);
  const auto root_scale = static_cast<Real>(step.root_scale);

  for_each_vector(range.size(), [=](Index offset, Index count) {
    const Index at = range.begin + offset;
    const auto blend = [=](Transition transition, Real decay, Vec term) {
      const Vec value = (load(reals(transition.before) + at, count) * decay) + term;
      store(reals(transition.after) + at, value, count);
      return value;
    };
    const Vec g = load(gradient + at, count);
    Vec direction = g;
    if constexpr (K == Kind::momentum || K == Kind::nesterov || K == Kind::adam) {
      direction = blend(state.first, first_decay, first_gain * g);
    }
    if constexpr (K == Kind::nesterov) direction = g + (first_decay * direction);
    if constexpr (K == Kind::rmsprop || K == Kind::adam) {
      const Vec second = blend(state.second, second_decay, second_gain * g * g);
      direction /= (sqrt(second) * root_scale) + epsilon;
    }
    blend(state.weights, weight_scale, -rate * direction);
  });
}

}  // namespace

void apply_optimizer(const OptimizerStep& step, const OptimizerState& state, const void* gradient,
                     Range range) {
  const Real* g = reals(gradient);
  switch (step.kind) {
    case Kind::plain: apply_optimizer_as<Kind::plain>(step, state, g, range); break;
    case Kind::momentum: apply_optimizer_as<Kind::momentum>(step, state, g, range); break;
    case Kind::nesterov: apply_optimizer_as<Kind::nesterov>(step, state, g, range); break;
    case Kind::rmsprop: apply_optimizer_as<Kind::rmsprop>(step, state, g, range); break;
    case Kind::adam: apply_optimizer_as<Kind::adam>(step, state, g, range); break;
  }
}

}  // namespace troupe::kernels::real
