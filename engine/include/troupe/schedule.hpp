#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <utility>

namespace troupe::optim {

/// A learning rate: a number, or a function of how many updates have been made so far.
class Schedule {
 public:
  Schedule(double rate) : rate_([rate](std::int64_t) { return rate; }) {}
  template <std::invocable<std::int64_t> Function>
    requires(!std::same_as<Function, Schedule>)
  Schedule(Function rate) : rate_(std::move(rate)) {}

  double operator()(std::int64_t step) const { return rate_(step); }

 private:
  std::function<double(std::int64_t)> rate_;
};

/// Goes linearly from `first` to `last` in `steps` updates, and then stays at `last`.
Schedule linear_decay(double first, double last, std::int64_t steps);
/// As `linear_decay`, along half a period of a cosine.
Schedule cosine_decay(double first, double last, std::int64_t steps);

/// Multiplies the rate by `factor` after every `steps` updates.
Schedule step_decay(double first, double factor, std::int64_t steps);

/// Rises linearly to the first rate of `after` in `steps` updates, and then follows `after` from
/// its start.
Schedule warm_up(std::int64_t steps, Schedule after);

}  // namespace troupe::optim
