#include "actors/net/buffer_pool.hpp"

#include <utility>

#include "engine/tensor/storage.hpp"

namespace troupe::detail {

Tensor BufferPool::take(const TensorType& type) {
  // malloc reuses smaller blocks itself.
  constexpr std::int64_t least_bytes = std::int64_t{32} << 10;
  for (auto [next, end] = kept_.equal_range(type.bytes()); next != end; ++next) {
    auto& [tensor, is_recent] = next->second;
    if (tensor.type() != type || !is_exclusive(tensor)) continue;
    is_recent = true;
    return tensor;
  }
  Tensor fresh = allocate_tensor(type, &ledger_, {"all_reduce"});
  if (type.bytes() >= least_bytes) kept_.emplace(type.bytes(), Kept{fresh});
  return fresh;
}

void BufferPool::sweep() {
  for (auto next = kept_.begin(); next != kept_.end();)
    next = std::exchange(next->second.is_recent, false) ? std::next(next) : kept_.erase(next);
}

}  // namespace troupe::detail
