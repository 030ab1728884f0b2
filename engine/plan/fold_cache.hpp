#pragma once

#include <functional>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include <troupe/tensor.hpp>

namespace troupe::detail {

/// The results of constant folding, such as transposed or packed weights, kept so that plans for
/// different shapes share one copy. It may be used from any thread.
class FoldCache {
 public:
  /// The value that is cached under `key`, or else the result of `fold`. The entry keeps `operands`
  /// alive, so `key` may identify them by their addresses.
  Tensor find_or_fold(const std::string& key, std::vector<Tensor> operands,
                      const std::function<Tensor()>& fold);
  /// Removes each entry whose value is used neither by a plan nor as an operand of a remaining
  /// entry.
  void drop_unused();

 private:
  struct Entry {
    std::vector<Tensor> operands;
    Tensor value;
  };

  std::mutex mutex_;
  std::unordered_map<std::string, Entry> entries_;
  std::vector<const std::string*> keys_;  // The keys of `entries_`, oldest first.
};

}  // namespace troupe::detail
