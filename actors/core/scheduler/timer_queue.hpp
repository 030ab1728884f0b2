#pragma once

#include <atomic>
#include <mutex>

#include "actors/core/scheduler/emergency_containers.hpp"
#include "actors/core/scheduler/scheduler.hpp"

namespace troupe::detail {

/// Pending timers, for any thread. Actions are run and destroyed outside its lock.
class TimerQueue {
 public:
  /// `Time::max()` when there is none. It takes no lock.
  Clock::Time earliest() const noexcept { return earliest_.load(); }

  Clock::Timer add(Clock::Time time, ActionPtr action) {
    const std::lock_guard lock(mutex_);
    const Clock::Timer timer{time, ++added_};
    timers_.emplace(timer, std::move(action));
    earliest_ = timers_.begin()->first.first;
    return timer;
  }

  /// The timer's action, or null if it is gone.
  ActionPtr remove(Clock::Timer timer) {
    const std::lock_guard lock(mutex_);
    return take(timers_.find(timer));
  }

  /// The action of the earliest timer, or null if that is not due.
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
