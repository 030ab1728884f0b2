#pragma once

#include <map>

#include <troupe/tensor.hpp>

#include "engine/memory/ledger.hpp"

namespace troupe::detail {

/// Reuses the buffers of all-reduces, whose types repeat with every step. Fresh memory costs a page
/// fault for each page, which takes several times as long as filling it. One thread at a time may
/// use the pool.
class BufferPool {
 public:
  explicit BufferPool(Ledger& ledger) : ledger_(ledger) {}

  /// Returns an earlier tensor of that type that nobody else holds any more, or else a new one.
  Tensor take(const TensorType& type);
  /// Frees the tensors that have not been taken since the previous sweep.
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
