#pragma once

#include <map>
#include <memory>

namespace troupe::detail {

/// Finds objects by key without keeping them alive. Expired entries are removed whenever the map
/// has doubled in size, so the amortised cost for each look-up is constant.
template <class Key, class T>
class WeakMap {
 public:
  /// The entry for `key`, which is expired if there is no such object. The reference is valid until
  /// the next call.
  std::weak_ptr<T>& operator[](const Key& key) {
    if (entries_.size() > 2 * size_after_sweep_) {
      std::erase_if(entries_, [](const auto& entry) { return entry.second.expired(); });
      size_after_sweep_ = entries_.size();
    }
    return entries_[key];
  }

 private:
  std::map<Key, std::weak_ptr<T>> entries_;
  std::size_t size_after_sweep_ = 0;
};

}  // namespace troupe::detail
