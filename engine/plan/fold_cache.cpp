#include "engine/plan/fold_cache.hpp"

#include "engine/tensor/storage.hpp"

namespace troupe::detail {

Tensor FoldCache::find(const std::string& key) {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(key);
  return found != entries_.end() ? found->second.value : Tensor();
}

Tensor FoldCache::add(const std::string& key, Tensor value, std::shared_ptr<const void> graph) {
  const std::lock_guard lock(mutex_);
  return entries_.emplace(key, Entry{std::move(value), std::move(graph)}).first->second.value;
}

void FoldCache::drop_unused() {
  const std::lock_guard lock(mutex_);
  std::erase_if(entries_, [](const auto& entry) { return is_exclusive(entry.second.value); });
}

}  // namespace troupe::detail
