#pragma once

#include <atomic>
#include <exception>
#include <mutex>
#include <stop_token>

namespace troupe::detail {

/// Lets any thread end a run early with an error. Only the first error is kept.
class RunControl {
 public:
  bool is_stopped() const noexcept { return stopped_.load(std::memory_order_acquire); }

  /// Records `error` and marks the run as stopped. The caller must then call `request_stop` on the
  /// result. That is a separate step because it runs the stop callbacks of users' ops, which must
  /// not happen while the caller holds a lock.
  std::stop_source mark(std::exception_ptr error) noexcept {
    const std::lock_guard lock(mutex_);
    if (!error_) error_ = std::move(error);
    stopped_.store(true, std::memory_order_release);
    return source_;
  }

  void fail(std::exception_ptr error) noexcept { mark(std::move(error)).request_stop(); }

  /// The first error, or null.
  std::exception_ptr error() noexcept {
    if (!is_stopped()) return nullptr;
    const std::lock_guard lock(mutex_);
    return error_;
  }

  std::stop_token stop_token() {
    const std::lock_guard lock(mutex_);
    // A stop source allocates, so only a run with an asynchronous op creates one.
    if (!source_.stop_possible()) {
      source_ = std::stop_source();
      if (error_) source_.request_stop();
    }
    return source_.get_token();
  }

  /// Prepares this object for the next run. No other thread may be using it.
  void reset() noexcept {
    stopped_.store(false, std::memory_order_relaxed);
    error_ = nullptr;
    source_ = std::stop_source(std::nostopstate);
  }

 private:
  std::atomic<bool> stopped_ = false;
  std::mutex mutex_;
  std::exception_ptr error_;
  std::stop_source source_{std::nostopstate};
};

}  // namespace troupe::detail
