#pragma once

#include <functional>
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
  /// Gives the CUDA module's driver, or throws why there is none.
  using LoadDriver = std::function<const kernels::device::Driver&()>;

  Gpus(std::weak_ptr<SupervisorActor> root, bool allow_tf32, LoadDriver load_driver)
      : root_(std::move(root)), allow_tf32_(allow_tf32), load_driver_(std::move(load_driver)) {}

  /// It waits for the driver the first time. Throws `Errc::unavailable`.
  std::shared_ptr<DeviceActor> open(Device device);
  /// None if there is no driver or no module.
  std::vector<GpuInfo> list();

  /// Takes the place of the CUDA module's driver, if it is set before the first use.
  std::shared_ptr<const kernels::device::Driver> stand_in;

 private:
  const kernels::device::Driver& driver() const { return stand_in ? *stand_in : load_driver_(); }

  std::weak_ptr<SupervisorActor> root_;
  bool allow_tf32_;
  LoadDriver load_driver_;
  std::mutex opening_;  // Held while the driver starts, so that open devices need not wait.
  std::mutex mutex_;
  std::map<int, std::weak_ptr<DeviceActor>> actors_;
};

}  // namespace troupe::detail
