#pragma once

#include <map>

#include <troupe/tensor.hpp>

#include "engine/memory/ledger.hpp"

namespace troupe::detail {

/// Room for tensors that come again with each step. Fresh memory costs a fault for each page, which
/// is several times what filling it does. It is for one thread at a time.
class BufferPool {
 public:
  explicit BufferPool(Ledger& ledger) : ledger_(ledger) {}

  /// One that it gave before and that nobody holds any more, or else a new one.
  Tensor take(const TensorType& type);
  /// Lets go of those that have not been taken since the last call.
  void sweep();
  void clear() { kept_.clear(); }

 private:
  struct Kept {
    Tensor tensor;
    bool is_recent = true;
  };

  Ledger& ledger_;
  std::multimap<std::int64_t, Kept> kept_;  // By their bytes.
};

}  // namespace troupe::detail
