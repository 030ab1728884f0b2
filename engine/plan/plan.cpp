#include "engine/plan/plan.hpp"

#include "engine/ops/view.hpp"
#include "engine/tensor/storage.hpp"

namespace troupe::detail {

std::vector<PlacedOp> Plan::placed_ops() const {
  const Device device =
      options.device_ledger != nullptr ? options.device_ledger->device() : Device::cpu();
  std::vector<PlacedOp> ops;
  for (const Block& block : blocks) {
    for (const Instruction& one : block.instructions) {
      if (one.op == nullptr || !one.is_computed || one.is_early || is_reshape(*one.op)) continue;
      ops.push_back({one.origin->as_origin().text(), one.is_on_device ? device : Device::cpu()});
    }
  }
  return ops;
}

void Register::hold(Tensor value) {
  type = value.type();
  data = mutable_data(value);
  owner = std::move(value);
}

}  // namespace troupe::detail
