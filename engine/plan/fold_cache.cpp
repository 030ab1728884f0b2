#include "engine/plan/fold_cache.hpp"

#include <ranges>

#include "engine/tensor/storage.hpp"

namespace troupe::detail {

Tensor FoldCache::find_or_fold(const std::string& key, std::vector<Tensor> operands,
                               const std::function<Tensor()>& fold) {
  std::unique_lock lock(mutex_);
  if (const auto found = entries_.find(key); found != entries_.end()) return found->second.value;
  lock.unlock();
  Entry entry{std::move(operands), fold()};
  lock.lock();
  const auto [place, is_new] = entries_.emplace(key, std::move(entry));
  if (is_new) keys_.push_back(&place->first);
  return place->second.value;
}

void FoldCache::drop_unused() {
  const std::lock_guard lock(mutex_);
  // An entry's operands can only be values of older entries. So one pass from newest to oldest
  // frees whole chains.
  for (const std::string*& key : std::views::reverse(keys_)) {
    const auto entry = entries_.find(*key);
    if (!is_exclusive(entry->second.value)) continue;
    entries_.erase(entry);
    key = nullptr;
  }
  std::erase(keys_, nullptr);
}

}  // namespace troupe::detail
