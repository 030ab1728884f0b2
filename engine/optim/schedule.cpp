#include <troupe/schedule.hpp>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "engine/tensor/fail.hpp"

namespace troupe::optim {
namespace {

void require_positive(std::int64_t steps) {
  if (steps < 1)
    detail::fail(Errc::invalid_argument, "a schedule needs at least 1 step, not {}", steps);
}

double progress(std::int64_t step, std::int64_t steps) {
  return static_cast<double>(std::min(step, steps)) / static_cast<double>(steps);
}

}  // namespace

Schedule linear_decay(double first, double last, std::int64_t steps) {
  require_positive(steps);
  return [=](std::int64_t step) { return std::lerp(first, last, progress(step, steps)); };
}

Schedule cosine_decay(double first, double last, std::int64_t steps) {
  require_positive(steps);
  return [=](std::int64_t step) {
    return std::lerp(last, first, (1 + std::cos(std::numbers::pi * progress(step, steps))) / 2);
  };
}

Schedule step_decay(double first, double factor, std::int64_t steps) {
  require_positive(steps);
  return [=](std::int64_t step) {
    const std::int64_t decays = step / steps;
    return first * std::pow(factor, static_cast<double>(decays));
  };
}

Schedule warm_up(std::int64_t steps, Schedule after) {
  require_positive(steps);
  return [=](std::int64_t step) {
    return step < steps ? after(0) * progress(step + 1, steps) : after(step - steps);
  };
}

}  // namespace troupe::optim
