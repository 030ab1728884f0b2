#pragma once

#include <functional>
#include <memory>
#include <string>

#include "actors/core/actor/actor.hpp"
#include "kernels/device/backend.hpp"

namespace troupe::detail {

struct SimulationOptions {
  int gpus = 1;
  std::int64_t bytes = std::int64_t{1} << 30;  ///< Of each.
  /// Asked before each kernel, with the device's name. Yes fails the device for good.
  std::function<bool(const std::string&)> should_fail;
  /// Told of a mistake in the use of a device, which also fails it.
  std::function<void(const std::string&)> report;
};

/// GPUs that the CPU plays. Each has memory of its own, and an actor for each stream, which does
/// one command in a turn. So work is done late, in order, and interleaved as the scheduler chooses.
/// Kernels run the per-element code that a real GPU runs, also where that would call a library.
std::shared_ptr<const kernels::device::Driver> simulate_gpus(const std::shared_ptr<Host>& host,
                                                             SimulationOptions options);

}  // namespace troupe::detail
