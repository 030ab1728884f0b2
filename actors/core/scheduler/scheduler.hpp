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

// The two seams between actors and the machine. Actors take their turns and their time from
// these, so another host can run them on its own threads or in virtual time.
namespace troupe::detail {

/// One turn of an actor, full or light. Its owner keeps it alive, and submits it again only once
/// it has started.
class Job {
 public:
  /// For the test kit, whose steps are jobs.
  struct Label {
    const Endpoint* actor = nullptr;  ///< Null for a bare handler.
    const char* what = nullptr;       ///< Null for the next message in the actor's mailbox.
  };

  virtual void run() noexcept = 0;
  virtual Label label() const noexcept = 0;

  /// Set for workers, supervisors and handlers, which can take locks and run for long, so that a
  /// blocked caller leaves them to other threads. A user's kernel does not count.
  bool runs_user_code = false;
  Job* next_in_queue = nullptr;

 protected:
  ~Job() = default;
};

/// Jobs in order of arrival. It allocates nothing.
class JobQueue {
 public:
  Job* front() const { return head_; }

  void push(Job& job) {
    job.next_in_queue = nullptr;
    (head_ == nullptr ? head_ : tail_->next_in_queue) = &job;
    tail_ = &job;
  }

  Job* pop() { return head_ == nullptr ? nullptr : std::exchange(head_, head_->next_in_queue); }

 private:
  Job* head_ = nullptr;
  Job* tail_ = nullptr;
};

/// Every function may be called from any thread.
class Scheduler : public std::enable_shared_from_this<Scheduler> {
 public:
  enum class Priority : std::uint8_t {
    parallel,  ///< The caller has more to do: another thread should take the job.
    next,      ///< The caller's turn is ending, and the job continues its work.
    last,      ///< The caller has had its turn, and the job is the rest of it.
  };

  virtual ~Scheduler() = default;

  virtual int concurrency() const noexcept = 0;
  virtual void submit(Job& job, Priority priority) noexcept = 0;
  /// Which of the `concurrency()` threads this is, or -1. It only guides data to the same cache.
  virtual int current_thread() const noexcept = 0;
  /// The calling thread has found another in an actor that it wanted to enter. Returns true if it
  /// should leave that actor's callers to the other thread, by sending a message.
  virtual bool note_collision() noexcept { return false; }

  /// Whether the calling thread is one that waiting would take from the runtime.
  virtual bool owns_current_thread() const noexcept = 0;
  /// Calls `waiter.begin()`, and returns when the waiter is done.
  virtual void wait(Waiter& waiter) = 0;

  /// Runs `action`, which may block on files and must not throw, after those given before it.
  virtual void run_blocking(ActionPtr action) = 0;
  virtual FileSystem& files() { return real_files(); }
  virtual boost::asio::any_io_executor socket_executor() = 0;
  /// The runtime is stopping, and nobody waits for that.
  virtual void note_unattended_stop() {}

  /// Whether each message, op and piece must be a job of its own, so that the host can put any
  /// other job between two of them.
  virtual bool is_stepped() const noexcept { return false; }
  /// Called for each new actor, which is not yet whole. The actor keeps the result.
  virtual std::unique_ptr<Watcher> watch(Endpoint& /*actor*/, const char* /*kind*/) {
    return nullptr;
  }
};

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

  /// Saturates, so that `nanoseconds::max()` means never.
  Time after(std::chrono::nanoseconds duration) const noexcept {
    if (duration == std::chrono::nanoseconds::max()) return Time::max();
    const Time start = now();
    return duration < Time::max() - start ? start + duration : Time::max();
  }
};

}  // namespace troupe::detail
