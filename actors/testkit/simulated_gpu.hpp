#pragma once

#include <functional>
#include <memory>
#include <string>

#include "actors/core/actor/actor.hpp"
#include "kernels/device/backend.hpp"

namespace troupe::detail {

struct SimulationOptions {
  int gpus = 1;
  std::int64_t bytes = std::int64_t{1} << 30;  ///< The memory of each GPU.
  /// Called before each kernel, with the device's name. Returning true fails the device
  /// permanently.
  std::function<bool(const std::string&)> should_fail;
  /// Called with a description of any misuse of a device, such as a race. The device fails too.
  std::function<void(const std::string&)> report;
};

/// Returns a driver whose GPUs are simulated on the CPU. Each GPU has its own memory, and one actor
/// for each stream, which runs one command in each turn. So work runs asynchronously, in order
/// within a stream, and interleaved across streams as the scheduler chooses.
///
/// Kernels run the same per-element code that is compiled for a real GPU. They do so even where a
/// real GPU would call a library.
std::shared_ptr<const kernels::device::Driver> simulate_gpus(const std::shared_ptr<Host>& host,
                                                             SimulationOptions options);

}  // namespace troupe::detail
