#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

#include <troupe/tensor.hpp>

namespace troupe::detail {

/// The results of constant folding, such as packed weights, kept so that plans for different
/// fetches share one copy. It may be used from any thread.
class FoldCache {
 public:
  /// Null if there is none.
  Tensor find(const std::string& key);
  /// Returns the value that `key` now has, which is an earlier one if there is one. The entry keeps
  /// `graph` alive, so `key` may identify the graph's constants by their addresses.
  Tensor add(const std::string& key, Tensor value, std::shared_ptr<const void> graph);
  /// Removes each entry whose value no plan uses.
  void drop_unused();

 private:
  struct Entry {
    Tensor value;
    std::shared_ptr<const void> graph;
  };

  std::mutex mutex_;
  std::unordered_map<std::string, Entry> entries_;
};

}  // namespace troupe::detail
