#pragma once

#include "actors/services/device/device_actor.hpp"

// The asynchronous kernels that compute arrays on a GPU. Their operands and results are in the
// GPU's memory, and their allocations are charged to `DevicePlace::ledger`.
namespace troupe::detail {

struct DevicePlace {
  std::shared_ptr<DeviceActor> device;
  std::shared_ptr<Ledger> ledger;
  Origin origin;
};

/// A kernel with no operands, whose result is a copy of the host tensor `contents`. It may be
/// started only once.
Kernel upload_kernel(const DevicePlace& place, Tensor contents);
/// Answers with a copy of `contents` on the host.
void download(DeviceActor& device, Tensor contents, Reply<Tensor> reply);

/// A kernel that launches the GPU kernels to which an op was lowered.
Kernel launch_kernel(const DevicePlace& place, const TensorType& type, Lowering lowering);
/// A kernel for an op that has no GPU kernel. It downloads the operands, runs `on_host` on the CPU,
/// and uploads the result.
Kernel round_trip_kernel(const DevicePlace& place, const TensorType& type, Kernel on_host);

}  // namespace troupe::detail
