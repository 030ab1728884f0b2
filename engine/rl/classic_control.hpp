#pragma once

#include <array>
#include <cstdint>
#include <numbers>

// The dynamics of Gymnasium's classic control tasks. An episode starts with each number `i` of the
// state drawn uniformly from `[-start_bounds[i], start_bounds[i]]`.
namespace troupe::detail {

struct StepResult {
  double reward;
  bool terminated;
};

/// Barto, Sutton and Anderson (1983). Action 0 pushes left, and 1 right.
struct CartPole {
  static constexpr std::array start_bounds{0.05, 0.05, 0.05, 0.05};

  StepResult step(std::int64_t action);
  std::array<float, 4> observe() const;

  // The cart's position and speed, and the pole's angle and speed.
  std::array<double, 4> state{};
};

struct Pendulum {
  static constexpr std::array start_bounds{std::numbers::pi, 1.0};
  static constexpr float max_torque = 2;

  StepResult step(float action);
  std::array<float, 3> observe() const;

  std::array<double, 2> state{};  // The angle from upright, and its speed.
};

/// Sutton (1996). Actions 0, 1 and 2 are torques of -1, 0 and 1 at the elbow.
struct Acrobot {
  static constexpr std::array start_bounds{0.1, 0.1, 0.1, 0.1};

  StepResult step(std::int64_t action);
  std::array<float, 6> observe() const;

  std::array<double, 4> state{};  // The angles of the shoulder and the elbow, and their speeds.
};

}  // namespace troupe::detail
