#include "engine/plan/fold_cache.hpp"

#include "engine/tensor/access.hpp"

namespace troupe::detail {

Tensor FoldCache::find_or_fold(const std::string& key, std::vector<Tensor> operands,
                               const std::function<Tensor()>& fold) {
  std::unique_lock lock(mutex_);
  if (const auto found = entries_.find(key); found != entries_.end()) return found->second.value;
  lock.unlock();
  Entry entry{std::move(operands), fold()};
  lock.lock();
  return entries_.emplace(key, std::move(entry)).first->second.value;
}

void FoldCache::drop_unused() {
  const std::lock_guard lock(mutex_);
  const auto is_unused = [](const auto& entry) {
    return TensorAccess::is_exclusive(entry.second.value);
  };
  // Each round lets go of the operands of the last.
  while (std::erase_if(entries_, is_unused) > 0) {
  }
}

}  // namespace troupe::detail
