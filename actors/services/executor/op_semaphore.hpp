#pragma once

#include <mutex>

#include "actors/core/scheduler/scheduler.hpp"

namespace troupe::detail {

/// Enforces `SessionOptions::max_concurrent_ops`. It never blocks a thread: an op that finds no
/// permit is parked in a queue.
class OpSemaphore {
 public:
  OpSemaphore(Scheduler& scheduler, int permits) : scheduler_(scheduler), permits_(permits) {}

  /// Takes a permit and returns true. If there is none, it returns false, and later submits `op` to
  /// the scheduler with a permit already taken for it.
  bool acquire(Runnable& op) noexcept {
    const std::lock_guard lock(mutex_);
    if (permits_ == 0) {
      parked_.push(op);
      return false;
    }
    --permits_;
    return true;
  }

  void release() noexcept {
    std::unique_lock lock(mutex_);
    Runnable* next = parked_.pop();
    if (next == nullptr) ++permits_;
    lock.unlock();
    if (next != nullptr) scheduler_.submit(*next, Scheduler::Priority::parallel);
  }

 private:
  Scheduler& scheduler_;
  std::mutex mutex_;
  RunQueue parked_;
  int permits_;
};

}  // namespace troupe::detail
