#pragma once

#include <atomic>
#include <chrono>
#include <thread>

namespace troupe::detail {

/// Tells the CPU that the caller is in a spin loop.
inline void relax() noexcept {
#ifdef __x86_64__
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");  // `yield` does nothing on a core that runs one thread.
#endif
}

/// A spin lock, for critical sections of a few dozen instructions. Going to sleep on a `std::mutex`
/// and being woken takes a hundred times as long as such a section.
class BriefMutex {
 public:
  void lock() noexcept {
    constexpr int most_spins = 200;  // By then the holder must have lost its CPU.
    for (int spins = 0; is_held_.exchange(true, std::memory_order_acquire);) {
      while (is_held_.load(std::memory_order_relaxed)) {
        if (spins < most_spins) {
          ++spins;
          relax();
        } else {
          std::this_thread::sleep_for(std::chrono::microseconds(1));
        }
      }
    }
  }

  bool try_lock() noexcept { return !is_held_.exchange(true, std::memory_order_acquire); }
  void unlock() noexcept { is_held_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool> is_held_ = false;
};

}  // namespace troupe::detail
