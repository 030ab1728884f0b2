#pragma once

#include <atomic>
#include <exception>
#include <mutex>
#include <stop_token>

namespace troupe::detail {

/// How one run is ended early, from any thread. The first error wins.
class RunControl {
 public:
  bool is_stopped() const noexcept { return stopped_.load(std::memory_order_acquire); }

  /// Call `request_stop` on the result, with no lock held: it runs the callbacks of users' ops.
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
    if (!source_.stop_possible()) {  // It allocates, so only runs with an asynchronous op have one.
      source_ = std::stop_source();
      if (error_) source_.request_stop();
    }
    return source_.get_token();
  }

  /// For the next run. Nobody else may be using this one.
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
