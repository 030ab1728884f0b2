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

/// The GPUs of one runtime. The first use of a GPU starts its actor, under the root supervisor.
/// This class may be used from any thread.
class Gpus {
 public:
  /// Returns the CUDA module's driver, or throws an error that says why there is none.
  using LoadDriver = std::function<const kernels::device::Driver&()>;

  Gpus(std::weak_ptr<SupervisorActor> root, bool allow_tf32, LoadDriver load_driver)
      : root_(std::move(root)), allow_tf32_(allow_tf32), load_driver_(std::move(load_driver)) {}

  /// Returns the actor of `device`. The first call blocks while the driver starts. Throws
  /// `Errc::unavailable` if the device cannot be used.
  std::shared_ptr<DeviceActor> open(Device device);
  /// The list is empty if there is no driver or no CUDA module.
  std::vector<GpuInfo> list();

  /// If this is set before the first use, it replaces the CUDA module's driver. Tests use it for
  /// simulated GPUs.
  std::shared_ptr<const kernels::device::Driver> driver_override;

 private:
  const kernels::device::Driver& driver() const {
    return driver_override ? *driver_override : load_driver_();
  }

  std::weak_ptr<SupervisorActor> root_;
  bool allow_tf32_;
  LoadDriver load_driver_;
  // Held while a device is opened. It is separate from `mutex_`, so that users of devices that are
  // already open need not wait.
  std::mutex opening_;
  std::mutex mutex_;
  std::map<int, std::weak_ptr<DeviceActor>> actors_;
};

}  // namespace troupe::detail
