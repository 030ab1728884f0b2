#include "actors/services/device/gpus.hpp"

#include "actors/core/scheduler/errors.hpp"
#include "actors/core/supervision/supervisor_actor.hpp"
#include "actors/services/device/device_actor.hpp"

namespace troupe::detail {

std::vector<GpuInfo> Gpus::list() {
  std::vector<GpuInfo> all;
  try {
    for (auto& [name, bytes] : driver().devices())
      all.push_back({Device::cuda(static_cast<int>(all.size())), std::move(name), bytes});
  } catch (const std::exception&) {  // `open` reports the reason.
  }
  return all;
}

std::shared_ptr<DeviceActor> Gpus::open(Device device) {
  const auto find = [&] {
    const std::lock_guard lock(mutex_);
    const auto found = actors_.find(device.index());
    return found != actors_.end() ? found->second.lock() : nullptr;
  };
  if (auto actor = find()) return actor;
  const std::lock_guard opening(opening_);
  if (auto actor = find()) return actor;
  const std::shared_ptr<SupervisorActor> root = root_.lock();
  if (!root || root->has_stopped()) fail(Errc::cancelled, "the runtime has stopped");
  if (device.index() < 0)
    fail(Errc::invalid_argument, "GPUs are numbered from 0, not {}", device.index());

  std::shared_ptr<device::Backend> backend;
  try {
    backend = driver().open(device.index(), allow_tf32_);
  } catch (...) {
    fail(Errc::unavailable, "{} cannot be used: {}", to_string(device),
         as_error(std::current_exception()).message());
  }
  auto actor =
      make_service<DeviceActor>(Place(root, to_string(device)), device, std::move(backend));
  actor->watch_allocations();
  const std::lock_guard lock(mutex_);
  actors_[device.index()] = actor;
  return actor;
}

}  // namespace troupe::detail
