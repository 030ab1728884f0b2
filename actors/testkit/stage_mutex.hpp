#pragma once

#include <atomic>
#include <thread>

namespace troupe::detail {

/// A recursive mutex that one thread takes several times in each step, and that only a faulty test
/// contends for. So it spins, which takes half the atomic operations of one that can sleep.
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
