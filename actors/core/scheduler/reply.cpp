#include <troupe/detail/initiate.hpp>

#include "actors/core/scheduler/threads.hpp"
#include "engine/tensor/fail.hpp"

namespace troupe::detail {

std::exception_ptr cancelled_error() noexcept {
  // Never destroyed, since a runtime with static storage may outlive it.
  // NOLINTNEXTLINE(bugprone-unhandled-exception-at-new): the first call is at the start.
  static const std::exception_ptr& error = *new std::exception_ptr(std::make_exception_ptr(
      Error(Errc::cancelled, "the operation was cancelled, or its owner stopped")));
  return error;
}

namespace {
// Stopping must work with the heap full, so the error is made while there is memory.
[[maybe_unused]] const bool has_cancelled_error = cancelled_error() != nullptr;
}  // namespace

std::exception_ptr overloaded_error() noexcept {
  return emergency::error_from([] {
    return make_error(Errc::overloaded, "{} requests to one actor are unanswered",
                      Endpoint::max_unanswered);
  });
}

bool Waiter::sleep(std::chrono::steady_clock::time_point until) {
  if (!has_slept_ && is_done()) return true;  // A load costs much less than the exchange below.
  State expected = State::pending;
  if (!has_slept_ && !state_.compare_exchange_strong(expected, State::asleep)) return true;
  // From now on `wake` uses the mutex, so this waiter must not be destroyed until `was_woken_` is
  // set.
  has_slept_ = true;
  std::unique_lock lock(mutex_);
  while (!was_woken_ && !std::exchange(was_interrupted_, false)) {
    if (wait_until(woken_, lock, until) == std::cv_status::timeout) break;
  }
  return was_woken_;
}

void Waiter::interrupt() noexcept {
  const std::lock_guard lock(mutex_);
  was_interrupted_ = true;
  woken_.notify_one();
}

void Waiter::wake() noexcept {
  if (state_.exchange(State::done) != State::asleep) return;
  const std::lock_guard lock(mutex_);
  was_woken_ = true;
  woken_.notify_one();
}

}  // namespace troupe::detail
