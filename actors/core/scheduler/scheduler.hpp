#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <utility>

#include <troupe/detail/reply.hpp>

#include "io/files/file_system.hpp"

namespace boost::asio {
class any_io_executor;
}

// Actors get CPU time only from a `Scheduler`, and timers only from a `Clock`. `Pool` implements
// both on its own threads, `GuestScheduler` on the application's executor, and the test kit in
// virtual time.
namespace troupe::detail {

/// A unit of work for the scheduler, such as one turn of an actor (the handling of a few messages)
/// or one op of a run. The runnable's owner keeps it alive, and must not submit it again until it
/// has started.
class Runnable {
 public:
  /// Names the runnable in the test kit's histories.
  struct Label {
    const Endpoint* actor = nullptr;  ///< Null for a handler that belongs to no actor.
    const char* what = nullptr;       ///< Null for the next message in the actor's mailbox.
  };

  virtual void run() noexcept = 0;
  virtual Label label() const noexcept = 0;

  /// Set for workers, supervisors and handlers. Their code can take locks and run for a long time,
  /// so a thread that helps with runnables during a blocking call leaves these to other threads. It
  /// is not set for a user's kernel.
  bool runs_user_code = false;
  Runnable* next_in_queue = nullptr;

 protected:
  ~Runnable() = default;
};

/// An intrusive first-in, first-out queue of runnables. It allocates nothing.
class RunQueue {
 public:
  Runnable* front() const { return head_; }

  void push(Runnable& runnable) {
    runnable.next_in_queue = nullptr;
    (head_ == nullptr ? head_ : tail_->next_in_queue) = &runnable;
    tail_ = &runnable;
  }

  Runnable* pop() {
    return head_ == nullptr ? nullptr : std::exchange(head_, head_->next_in_queue);
  }

 private:
  Runnable* head_ = nullptr;
  Runnable* tail_ = nullptr;
};

/// Decides which thread runs each runnable, and when. Every function may be called from any thread.
class Scheduler : public std::enable_shared_from_this<Scheduler> {
 public:
  enum class Priority : std::uint8_t {
    parallel,  ///< The caller has more to do: another thread should take the runnable.
    next,      ///< The caller's turn is ending, and the runnable continues its work.
    last,      ///< The caller yields: the runnable is the rest of its work, and others go first.
  };

  virtual ~Scheduler() = default;

  virtual int concurrency() const noexcept = 0;
  virtual void submit(Runnable& runnable, Priority priority) noexcept = 0;
  /// The calling thread's index below `concurrency()`, or -1 for any other thread. It is only a
  /// hint, for keeping data in one core's cache.
  virtual int current_thread() const noexcept = 0;
  /// Reports that the calling thread tried to enter an actor (see `hand_over`) and found another
  /// thread inside. Returns true if the caller should send a message instead of waiting to enter.
  virtual bool note_collision() noexcept { return false; }

  /// Whether the runtime depends on the calling thread, so that blocking it could deadlock.
  virtual bool owns_current_thread() const noexcept = 0;
  /// Calls `waiter.begin()`, and returns when the waiter is done.
  virtual void wait(Waiter& waiter) = 0;

  /// Runs `action` after the actions given earlier. It may block on files, and must not throw.
  virtual void run_blocking(ActionPtr action) = 0;
  virtual FileSystem& files() { return real_files(); }
  virtual boost::asio::any_io_executor socket_executor() = 0;
  /// Reports that the runtime was destroyed on one of its own threads, so that no thread is waiting
  /// for it to stop.
  virtual void note_unattended_stop() {}

  /// Whether each message, op and piece of an op must be a runnable of its own. The test kit asks
  /// for that, so that it can put any other runnable between two of them.
  virtual bool is_stepped() const noexcept { return false; }
  /// Is called from the constructor of each actor, so it must not use the actor yet. The actor owns
  /// the result.
  virtual std::unique_ptr<Watcher> watch(Endpoint& /*actor*/, const char* /*kind*/) {
    return nullptr;
  }
};

/// The time and the timers of a runtime. Every function may be called from any thread.
class Clock {
 public:
  using Time = std::chrono::steady_clock::time_point;
  using Timer = std::pair<Time, std::uint64_t>;

  virtual ~Clock() = default;

  virtual Time now() const noexcept = 0;
  virtual std::chrono::system_clock::time_point wall_time() const noexcept = 0;
  /// Runs `action` on the scheduler at `time`. It must be brief, and must not throw.
  virtual Timer set_timer(Time time, ActionPtr action) = 0;
  /// Does nothing if the timer has fired.
  virtual void cancel_timer(Timer timer) = 0;

  /// The time `duration` from now. It saturates, so that `nanoseconds::max()` means never.
  Time after(std::chrono::nanoseconds duration) const noexcept {
    if (duration == std::chrono::nanoseconds::max()) return Time::max();
    const Time start = now();
    return duration < Time::max() - start ? start + duration : Time::max();
  }
};

}  // namespace troupe::detail
