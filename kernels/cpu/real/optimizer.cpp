#include "kernels/cpu/real/real.hpp"

namespace troupe::kernels::real {
namespace {

using Kind = Descent::Kind;

// One pass over weights, moments and gradient, with no temporary.
template <Kind K>
void descend_as(const Descent& descent, DescentState state, const Real* gradient, Range range) {
  const auto rate = static_cast<Real>(descent.rate);
  const auto first_decay = static_cast<Real>(descent.first_decay);
  const auto first_gain = static_cast<Real>(K == Kind::adam ? 1 - descent.first_decay : 1);
  const auto second_decay = static_cast<Real>(descent.second_decay);
  const auto second_gain = static_cast<Real>(1 - descent.second_decay);
  const auto epsilon = static_cast<Real>(descent.epsilon);
  const auto weight_scale = static_cast<Real>(descent.weight_scale);
  const auto root_scale = static_cast<Real>(descent.root_scale);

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

void descend(const Descent& descent, const DescentState& state, const void* gradient, Range range) {
  const Real* g = reals(gradient);
  switch (descent.kind) {
    case Kind::plain: descend_as<Kind::plain>(descent, state, g, range); break;
    case Kind::momentum: descend_as<Kind::momentum>(descent, state, g, range); break;
    case Kind::nesterov: descend_as<Kind::nesterov>(descent, state, g, range); break;
    case Kind::rmsprop: descend_as<Kind::rmsprop>(descent, state, g, range); break;
    case Kind::adam: descend_as<Kind::adam>(descent, state, g, range); break;
  }
}

}  // namespace troupe::kernels::real
