#pragma once

#include <atomic>
#include <span>

#include "engine/memory/bind_memory.hpp"
#include "kernels/core/index.hpp"

namespace troupe::detail {

/// Hands out the pieces of one op to several threads. Each thread starts on its own share of the
/// pieces, and then helps with the other threads' shares. A thread gets the same share in every op
/// and every run, so data tends to stay in one core's cache.
class Pieces {
 public:
  Pieces(kernels::Index count, int shares, BindMemory& memory)
      : count_(count), shares_(memory.array<Share>(shares)) {}

  void reset() noexcept {
    for (int i = 0; i < std::ssize(shares_); ++i) {
      const kernels::Range range = kernels::share(count_, std::ssize(shares_), i);
      shares_[i].next.store(range.begin, std::memory_order_relaxed);
      shares_[i].end = range.end;
    }
    unfinished_.store(count_, std::memory_order_relaxed);
  }

  /// Claims a piece for `thread`. Returns -1 if all pieces are taken.
  kernels::Index claim(int thread) noexcept {
    for (std::size_t i = 0; i < shares_.size(); ++i) {
      Share& share = shares_[(static_cast<std::size_t>(thread) + i) % shares_.size()];
      if (share.next.load(std::memory_order_relaxed) >= share.end) continue;
      const kernels::Index piece = share.next.fetch_add(1, std::memory_order_relaxed);
      if (piece < share.end) return piece;
    }
    return -1;
  }

  /// Records that the caller has finished `pieces` pieces. Returns true if they were the op's last.
  bool finish(kernels::Index pieces) noexcept {
    return pieces > 0 && unfinished_.fetch_sub(pieces, std::memory_order_acq_rel) == pieces;
  }

 private:
  struct alignas(64) Share {
    std::atomic<kernels::Index> next = 0;
    kernels::Index end = 0;
  };

  kernels::Index count_;
  std::span<Share> shares_;
  std::atomic<kernels::Index> unfinished_ = 0;
};

}  // namespace troupe::detail
