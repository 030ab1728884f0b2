#pragma once

#include <atomic>
#include <thread>

namespace troupe::detail {

/// A recursive spin lock. The test's thread takes it several times in each step, and only a faulty
/// test has a second thread that contends for it. Spinning needs half the atomic operations of a
/// mutex that can sleep.
class StageMutex {
 public:
  void lock() noexcept {
    const std::thread::id self = std::this_thread::get_id();
    if (holder_.load(std::memory_order_relaxed) != self) {
      for (std::thread::id nobody;
           !holder_.compare_exchange_strong(nobody, self, std::memory_order_acquire); nobody = {})
        std::this_thread::yield();
    }
    ++depth_;
  }

  void unlock() noexcept {
    if (--depth_ == 0) holder_.store({}, std::memory_order_release);
  }

 private:
  std::atomic<std::thread::id> holder_;
  int depth_ = 0;
};

}  // namespace troupe::detail
