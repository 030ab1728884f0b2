#include "engine/rl/classic_control.hpp"

#include <algorithm>
#include <cmath>

namespace troupe::detail {
namespace {

using std::numbers::pi;
using Four = std::array<double, 4>;

template <class... Numbers>
auto floats(Numbers... numbers) {
  return std::array{static_cast<float>(numbers)...};
}

/// The same angle, in the range from -pi to pi.
double principal(double angle) { return std::remainder(angle, 2 * pi); }

Four moved(Four state, const Four& rates, double time) {
  for (std::size_t i = 0; i < state.size(); ++i) state[i] += time * rates[i];
  return state;
}

/// The time derivative of the acrobot's state. Both links have a mass, a length and a moment of
/// inertia of 1, and their centres of mass at their middles.
Four acrobot_rates(const Four& state, double torque) {
  constexpr double gravity = 9.8;
  const auto [shoulder, elbow, shoulder_speed, elbow_speed] = state;
  // The mass matrix is [[whole, coupling], [coupling, forearm]].
  const double whole = 3.5 + std::cos(elbow);
  const double coupling = 1.25 + (0.5 * std::cos(elbow));
  constexpr double forearm = 1.25;
  const double whirl = 0.5 * std::sin(elbow);
  const double forearm_weight = 0.5 * gravity * std::sin(shoulder + elbow);
  const double at_shoulder = (whirl * elbow_speed * (elbow_speed + (2 * shoulder_speed))) -
                             (1.5 * gravity * std::sin(shoulder)) - forearm_weight;
  const double at_elbow = torque - (whirl * shoulder_speed * shoulder_speed) - forearm_weight;
  const double determinant = (whole * forearm) - (coupling * coupling);
  return {shoulder_speed, elbow_speed,
          ((forearm * at_shoulder) - (coupling * at_elbow)) / determinant,
          ((whole * at_elbow) - (coupling * at_shoulder)) / determinant};
}

}  // namespace

StepResult CartPole::step(std::int64_t action) {
  constexpr double gravity = 9.8;
  constexpr double mass = 1.1;
  constexpr double pole_mass = 0.1;
  constexpr double half_pole = 0.5;
  constexpr double lever = pole_mass * half_pole / mass;
  const auto [place, speed, angle, spin] = state;
  const double sine = std::sin(angle);
  const double cosine = std::cos(angle);
  const double drive = ((action == 1 ? 10 : -10) / mass) + (lever * spin * spin * sine);
  const double spin_rate =
      ((gravity * sine) - (cosine * drive)) / ((4 * half_pole / 3) - (lever * cosine * cosine));
  state = moved(state, {speed, drive - (lever * spin_rate * cosine), spin, spin_rate}, 0.02);
  return {1, std::abs(state[0]) > 2.4 || std::abs(state[2]) > pi / 15};
}

std::array<float, 4> CartPole::observe() const {
  return floats(state[0], state[1], state[2], state[3]);
}

StepResult Pendulum::step(float action) {
  constexpr double time = 0.05;
  const double torque = std::clamp(action, -max_torque, max_torque);
  auto& [angle, speed] = state;
  const double lean = principal(angle);
  const double cost = (lean * lean) + (0.1 * speed * speed) + (0.001 * torque * torque);
  speed = std::clamp(speed + (((15 * std::sin(angle)) + (3 * torque)) * time), -8.0, 8.0);
  angle += speed * time;
  return {-cost, false};
}

std::array<float, 3> Pendulum::observe() const {
  return floats(std::cos(state[0]), std::sin(state[0]), state[1]);
}

StepResult Acrobot::step(std::int64_t action) {
  constexpr double time = 0.2;
  const auto torque = static_cast<double>(action - 1);
  // One step of the classic Runge-Kutta method.
  Four next = state;
  Four rates{};
  for (const auto [ahead, weight] : {std::array{0.0, 1.0}, {0.5, 2.0}, {0.5, 2.0}, {1.0, 1.0}}) {
    rates = acrobot_rates(moved(state, rates, ahead * time), torque);
    next = moved(next, rates, weight * time / 6);
  }
  state = {principal(next[0]), principal(next[1]), std::clamp(next[2], -4 * pi, 4 * pi),
           std::clamp(next[3], -9 * pi, 9 * pi)};
  const bool is_up = -std::cos(state[0]) - std::cos(state[0] + state[1]) > 1;
  return {is_up ? 0.0 : -1.0, is_up};
}

std::array<float, 6> Acrobot::observe() const {
  return floats(std::cos(state[0]), std::sin(state[0]), std::cos(state[1]), std::sin(state[1]),
                state[2], state[3]);
}

}  // namespace troupe::detail
