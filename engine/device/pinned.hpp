#pragma once

#include <map>
#include <memory>
#include <mutex>

#include <troupe/tensor.hpp>

#include "engine/memory/ledger.hpp"
#include "kernels/device/backend.hpp"

namespace troupe::detail {

/// A pool of pinned (page-locked) host memory, which a GPU can copy to and from asynchronously.
/// Blocks are reused because the driver takes milliseconds to allocate one, and waits for the GPU
/// before it frees one. A block returns to the pool when its last pointer is destroyed, on any
/// thread.
class PinnedPool : public std::enable_shared_from_this<PinnedPool> {
 public:
  using Block = std::shared_ptr<std::byte>;
  static constexpr kernels::Index most_idle_bytes = kernels::Index{64} << 20;

  explicit PinnedPool(std::shared_ptr<kernels::device::Backend> backend)
      : backend_(std::move(backend)) {}
  PinnedPool(const PinnedPool&) = delete;
  PinnedPool& operator=(const PinnedPool&) = delete;
  ~PinnedPool() { trim(); }

  /// An idle block that fits, or null. It may be called from any thread. `ledger` is charged for
  /// the block, unless it is null.
  Block try_take(kernels::Index bytes, Ledger* ledger);
  /// Whether more than `most_idle_bytes` are idle.
  bool has_excess();

  // `take` and `trim` may block, and only the thread that is using the back end may call them.
  Block take(kernels::Index bytes, Ledger* ledger);
  /// Frees the largest idle blocks, until at most `kept_bytes` are idle.
  void trim(kernels::Index kept_bytes = 0) noexcept;

 private:
  struct Loan;

  Block lend(void* memory, kernels::Index bytes, Ledger* ledger);

  std::shared_ptr<kernels::device::Backend> backend_;
  std::mutex mutex_;
  std::multimap<kernels::Index, void*> idle_;  // By size.
  kernels::Index idle_bytes_ = 0;
};

}  // namespace troupe::detail
