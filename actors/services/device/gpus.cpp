#include "actors/services/device/gpus.hpp"

#include <dlfcn.h>

#include "actors/core/scheduler/errors.hpp"
#include "actors/core/supervision/supervisor_actor.hpp"
#include "actors/runtime/modules.hpp"
#include "actors/services/device/device_actor.hpp"

namespace troupe::detail {

const device::Driver& Gpus::driver(const SupervisorActor& home) const {
  if (stand_in) return *stand_in;
  // Asking costs a thousandth of what loading cuBLAS does.
  if (::dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL) == nullptr)
    fail(Errc::unavailable, "this machine has no NVIDIA driver ({})", ::dlerror());
  constexpr Module cuda{"cuda", "troupe_cuda_driver", "GPUs need troupe's CUDA module",
                        "the CUDA toolkit, with cuDNN 9,", false};
  void* find = load_module(cuda, home.host()->module_directory);
  return *reinterpret_cast<device::FindDriver*>(find)();
}

std::vector<GpuInfo> Gpus::list() {
  std::vector<GpuInfo> all;
  try {
    for (auto& [name, bytes] : driver(*root.lock()).devices())
      all.push_back({Device::cuda(static_cast<int>(all.size())), std::move(name), bytes});
  } catch (const std::exception&) {  // `open` says why.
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
  const std::shared_ptr<SupervisorActor> home = root.lock();
  if (!home || home->has_stopped()) fail(Errc::cancelled, "the runtime has stopped");
  if (device.index() < 0)
    fail(Errc::invalid_argument, "GPUs are numbered from 0, not {}", device.index());

  std::shared_ptr<device::Backend> backend;
  try {
    backend = driver(*home).open(device.index(), allow_tf32);
  } catch (...) {
    fail(Errc::unavailable, "{} cannot be used: {}", to_string(device),
         as_error(std::current_exception()).message());
  }
  auto actor = adopt<DeviceActor>(Place(home, to_string(device)), device, std::move(backend));
  actor->watch_allocations();
  const std::lock_guard lock(mutex_);
  actors_[device.index()] = actor;
  return actor;
}

}  // namespace troupe::detail
