#pragma once

#include "actors/services/device/device_actor.hpp"

// The asynchronous kernels that arrays on a GPU are computed by. Their operands and results are in
// its memory, and they charge `ledger`.
namespace troupe::detail {

struct DevicePlace {
  std::shared_ptr<DeviceActor> device;
  std::shared_ptr<Ledger> ledger;
  Origin origin;
};

/// Gives `contents`, which are the host's, and takes no operand. It starts once.
Kernel upload_kernel(const DevicePlace& place, Tensor contents);
/// Answers with a copy of `contents` on the host.
void download(DeviceActor& device, Tensor contents, Reply<Tensor> reply);

/// An op's own kernels.
Kernel launch_kernel(const DevicePlace& place, const TensorType& type, Lowering lowering);
/// For an op that has none: its operands go to the host for `on_host`, and its result comes back.
Kernel round_trip_kernel(const DevicePlace& place, const TensorType& type, Kernel on_host);

}  // namespace troupe::detail
