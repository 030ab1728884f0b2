#pragma once

#include <vector>

#include "engine/device/pinned.hpp"

namespace troupe::detail {

/// Copies whole tensors between the host and one GPU, all in the same direction, through one block
/// of pinned memory. The object must live until the GPU has finished the copies.
class Transfer {
 public:
  /// Allocates and returns the copy of `source`. `ledger` is a ledger of the destination. The copy
  /// has its elements once the GPU has finished the transfer and `finish` has been called.
  Tensor add(Tensor source, Ledger& ledger, const Origin& origin);

  bool is_empty() const { return pairs_.empty(); }
  kernels::Index copies() const { return std::ssize(pairs_); }
  /// Tries to take an idle block of pinned memory. If it returns true, `issue` will not block.
  bool reserve(PinnedPool& pinned);
  /// Gives the copies to the GPU. An upload ends before later launches start, and a download starts
  /// after earlier launches end. Either kind has finished when the download stream has.
  void issue(kernels::device::Backend& backend, PinnedPool& pinned);
  /// Copies downloaded elements out of pinned memory, and releases the tensors.
  void finish();

 private:
  struct Pair {
    Tensor from;
    Tensor to;
    kernels::Index offset;
  };

  std::vector<Pair> pairs_;
  kernels::Index bytes_ = 0;
  bool is_upload_ = false;
  PinnedPool::Block block_;
};

}  // namespace troupe::detail
