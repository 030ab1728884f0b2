#include "kernels/cpu/real/real.hpp"

namespace troupe::kernels::real {
namespace {

using Kind = Descent::Kind;

#ifdef __AVX512F__
// The divider would take longer than all the rest. An estimate and one step of Newton's are within
// two units in the last place. At 0 and infinity that step gives NaN, and is not needed.
Vec root(Vec x) {
  const Vec inverse = _mm512_rsqrt14_ps(x);
  const Vec rough = x * inverse;
  const Vec fine = multiply_add(multiply_add(-rough, rough, x), inverse * Real{0.5}, rough);
  return is_nan(fine) ? x : fine;
}

Vec divided(Vec a, Vec b) {
  const Vec inverse = _mm512_rcp14_ps(b);
  const Vec rough = a * inverse;
  const Vec fine = multiply_add(multiply_add(-rough, b, a), inverse, rough);
  return is_nan(fine) ? rough : fine;
}
#else
Vec root(Vec x) { return sqrt(x); }
Vec divided(Vec a, Vec b) { return a / b; }
#endif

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
      direction = divided(direction, (root(second) * root_scale) + epsilon);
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
