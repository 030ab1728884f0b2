#pragma once

#include <condition_variable>
#include <mutex>

#include "actors/core/actor/actor.hpp"
#include "actors/core/scheduler/brief_mutex.hpp"

namespace troupe::detail {

/// Runs an actor's runnables on the scheduler's threads, and lets a thread that needs them to end
/// run them itself. Nothing can be taken back from the scheduler's own queues, which may be an
/// application's. It may be used from any thread.
///
/// A job is a runnable that starts some work, and takes a few microseconds at most. Whatever takes
/// longer, it submits. Submitted runnables go before all jobs, so work that has started ends first.
class WorkQueue {
 public:
  /// The queue must be a member of `owner`.
  explicit WorkQueue(const Actor& owner) : owner_(owner) {}

  void push_back(Runnable& job) noexcept;
  /// Only a runnable of this queue may call this. Its thread will go on to `job`, so no other
  /// thread is woken.
  void push_front(Runnable& job) noexcept;
  /// Only a runnable of this queue may pass a priority other than `parallel`.
  void submit(Runnable& runnable, Scheduler::Priority priority) noexcept;

  /// Runs one runnable on the calling thread. If none is queued, it waits until one that is running
  /// on another thread has ended.
  void help();
  bool is_empty() const;
  /// Whether nothing is queued or running.
  bool is_idle() const;

 private:
  class Turn;
  using Lock = std::unique_lock<BriefMutex>;

  // The functions below are called with the lock held.
  bool has_work() const { return submitted_.front() != nullptr || first_job_ != nullptr; }
  /// Runs the next runnable, outside the lock.
  void run_next(Lock& lock) noexcept;
  /// Releases the lock. Then it schedules one more `Turn` if there is work, every turn is busy, and
  /// the scheduler has a thread left.
  void unlock_and_wake(Lock& lock) noexcept;

  const Actor& owner_;
  mutable BriefMutex mutex_;
  std::condition_variable_any one_ended_;
  RunQueue submitted_;
  // The jobs, linked through `next_in_queue`.
  Runnable* first_job_ = nullptr;
  Runnable* last_job_ = nullptr;
  int turns_ = 0;    // Those that are scheduled or running.
  int running_ = 0;  // The runnables in progress.
  int helpers_waiting_ = 0;
};

}  // namespace troupe::detail
