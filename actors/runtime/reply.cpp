#include <troupe/detail/initiate.hpp>

#include "engine/tensor/fail.hpp"

namespace troupe::detail {

std::exception_ptr cancelled_error() noexcept {
  return std::make_exception_ptr(
      Error(Errc::cancelled, "the operation was cancelled, or its owner stopped"));
}

std::exception_ptr overloaded_error() noexcept {
  return std::make_exception_ptr(make_error(
      Errc::overloaded, "{} requests to one actor are unanswered", Endpoint::max_unanswered));
}

bool Waiter::sleep(std::chrono::steady_clock::time_point until) {
  State expected = State::pending;
  if (!has_slept_ && !state_.compare_exchange_strong(expected, State::asleep)) return true;
  has_slept_ = true;  // From now on `wake` takes the lock, and must be waited for.
  std::unique_lock lock(mutex_);
  woken_.wait_until(lock, until,
                    [this] { return was_woken_ || std::exchange(was_nudged_, false); });
  return was_woken_;
}

void Waiter::nudge() noexcept {
  const std::lock_guard lock(mutex_);
  was_nudged_ = true;
  woken_.notify_one();
}

void Waiter::wake() noexcept {
  if (state_.exchange(State::done) != State::asleep) return;
  const std::lock_guard lock(mutex_);
  was_woken_ = true;
  woken_.notify_one();
}

}  // namespace troupe::detail
