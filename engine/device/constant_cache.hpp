#pragma once

#include <map>
#include <memory>

#include <troupe/tensor.hpp>

namespace troupe::detail {

/// The copies of constants that a session has uploaded to its GPU, so that all its plans and runs
/// share one copy of each. Only the thread that is using the back end may call it.
class ConstantCache {
 public:
  struct Copy {
    Tensor host;  ///< Kept alive, so that its address can serve as the key.
    Tensor device;
  };

  /// The copy of `host`, or null if no workspace holds one any more.
  std::shared_ptr<const Copy> find(const Tensor& host) const {
    const auto found = copies_.find(key_of(host));
    return found != copies_.end() ? found->second.lock() : nullptr;
  }
  void add(const std::shared_ptr<const Copy>& copy) { copies_[key_of(copy->host)] = copy; }
  void drop_unused() {
    std::erase_if(copies_, [](const auto& entry) { return entry.second.expired(); });
  }

 private:
  using Key = std::pair<const std::byte*, std::size_t>;

  static Key key_of(const Tensor& host) { return {host.bytes().data(), host.bytes().size()}; }

  std::map<Key, std::weak_ptr<const Copy>> copies_;
};

}  // namespace troupe::detail
