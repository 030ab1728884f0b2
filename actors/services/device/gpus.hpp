#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include <troupe/device.hpp>

namespace troupe::kernels::device {
class Driver;
}

namespace troupe::detail {

class DeviceActor;
class SupervisorActor;

/// The GPUs of one runtime. Each gets its actor, under the root, when it is first asked for. It may
/// be used from any thread.
class Gpus {
 public:
  /// It waits for the driver the first time. Throws `Errc::unavailable`.
  std::shared_ptr<DeviceActor> open(Device device);
  /// None if there is no driver or no module.
  std::vector<GpuInfo> list();

  // Set before the first use.
  std::weak_ptr<SupervisorActor> root;
  bool allow_tf32 = false;
  /// Takes the place of the CUDA module's.
  std::shared_ptr<const kernels::device::Driver> stand_in;

 private:
  const kernels::device::Driver& driver(const SupervisorActor& home) const;

  std::mutex opening_;  // Held while the driver starts, so that open devices need not wait.
  std::mutex mutex_;
  std::map<int, std::weak_ptr<DeviceActor>> actors_;
};

}  // namespace troupe::detail
