#pragma once

#include <functional>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include <troupe/tensor.hpp>

namespace troupe::detail {

/// Constants that plans have folded, such as transposed weights, so that plans for other shapes
/// share them. It may be used from any thread.
class FoldCache {
 public:
  /// `key` may name `operands` by address: they are held for as long as the entry is.
  Tensor find_or_fold(const std::string& key, std::vector<Tensor> operands,
                      const std::function<Tensor()>& fold);
  /// Forgets each entry that no plan holds and that no remaining entry was folded from.
  void drop_unused();

 private:
  struct Entry {
    std::vector<Tensor> operands;
    Tensor value;
  };

  std::mutex mutex_;
  std::unordered_map<std::string, Entry> entries_;
  std::vector<const std::string*> keys_;  // Those of `entries_`, oldest first.
};

}  // namespace troupe::detail
