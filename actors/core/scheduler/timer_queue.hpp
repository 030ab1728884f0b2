#pragma once

#include <atomic>
#include <mutex>

#include "actors/core/scheduler/emergency_containers.hpp"
#include "actors/core/scheduler/scheduler.hpp"

namespace troupe::detail {

/// The pending timers. It may be used from any thread, and it runs and destroys actions outside its
/// lock.
class TimerQueue {
 public:
  /// When the next timer is due, or `Time::max()` if there is none. It takes no lock.
  Clock::Time earliest() const noexcept { return earliest_.load(); }

  Clock::Timer add(Clock::Time time, ActionPtr action) {
    const std::lock_guard lock(mutex_);
    const Clock::Timer timer{time, ++added_};
    timers_.emplace(timer, std::move(action));
    earliest_ = timers_.begin()->first.first;
    return timer;
  }

  /// Removes the timer and returns its action, or null if it has fired or been removed.
  ActionPtr remove(Clock::Timer timer) {
    const std::lock_guard lock(mutex_);
    return take(timers_.find(timer));
  }

  /// Removes the earliest timer and returns its action, or returns null if no timer is due.
  ActionPtr take_due(Clock::Time now) {
    if (earliest() > now) return nullptr;
    const std::lock_guard lock(mutex_);
    return earliest() <= now ? take(timers_.begin()) : nullptr;
  }

  void run_due(Clock::Time now) {
    while (const ActionPtr action = take_due(now)) action->run();
  }

 private:
  using Timers = emergency::Map<Clock::Timer, ActionPtr>;

  ActionPtr take(Timers::iterator timer) {
    if (timer == timers_.end()) return nullptr;
    ActionPtr action = std::move(timer->second);
    timers_.erase(timer);
    earliest_ = timers_.empty() ? Clock::Time::max() : timers_.begin()->first.first;
    return action;
  }

  std::mutex mutex_;
  Timers timers_;
  std::uint64_t added_ = 0;
  std::atomic<Clock::Time> earliest_ = Clock::Time::max();
};

}  // namespace troupe::detail
