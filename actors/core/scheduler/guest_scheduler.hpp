#pragma once

#include <boost/asio/any_io_executor.hpp>
#include <boost/asio/steady_timer.hpp>
#include <mutex>
#include <optional>
#include <thread>

#include "actors/core/scheduler/threads.hpp"
#include "actors/core/scheduler/timer_queue.hpp"

namespace troupe::detail {

/// Runs runnables on the application's own Asio executor (`RuntimeOptions::executor`).
///
/// Runnables wait in this scheduler's queues, and not in the executor's. For each thread it posts
/// at most one handler, which runs runnables for a short turn. So the application's handlers never
/// wait behind a backlog, and an idle runtime leaves the context with no work.
///
/// The application's loop may not have started yet, or may have stopped, so a thread in a blocking
/// call runs runnables too. That thread leaves users' code to the loop, except in two cases that
/// would otherwise hang: a destructor, and a `stop` after the loop has stopped.
class GuestScheduler final : public Scheduler, public Clock {
 public:
  static std::shared_ptr<GuestScheduler> start(const boost::asio::any_io_executor& executor,
                                               int threads, bool has_file_thread);
  /// Lets go of the executor. From now on runnables run on the threads that submit them.
  void retire();
  /// Is called when the executor's context shuts down, after which the executor must not be used.
  void leave_context();

  GuestScheduler(const boost::asio::any_io_executor& executor, int threads, bool has_file_thread);

  int concurrency() const noexcept override { return threads_; }
  void submit(Runnable& runnable, Priority priority) noexcept override;
  int current_thread() const noexcept override;
  bool owns_current_thread() const noexcept override;
  void wait(Waiter& waiter) override;
  void run_blocking(ActionPtr action) override;
  boost::asio::any_io_executor socket_executor() override;
  void note_unattended_stop() override;

  Time now() const noexcept override { return std::chrono::steady_clock::now(); }
  std::chrono::system_clock::time_point wall_time() const noexcept override {
    return std::chrono::system_clock::now();
  }
  Timer set_timer(Time time, ActionPtr action) override;
  void cancel_timer(Timer timer) override;

 private:
  using Lock = std::unique_lock<std::mutex>;

  /// Runs the oldest of `file_actions_`. It is used when there is no file thread.
  struct FileRunnable final : Runnable {
    explicit FileRunnable(GuestScheduler& scheduler) : owner(scheduler) {}
    void run() noexcept override;
    Label label() const noexcept override { return {nullptr, "file"}; }

    GuestScheduler& owner;
  };

  std::shared_ptr<GuestScheduler> self() {
    return std::static_pointer_cast<GuestScheduler>(shared_from_this());
  }
  void take_turn() noexcept;

  // These are called with the lock held.
  /// Runs queued runnables on the calling thread for as long as `goes_on()` is true.
  template <class GoesOn>
  void work(Lock& lock, bool takes_user_code, GoesOn goes_on) noexcept;
  /// Alternates between users' runnables and the library's, so that neither kind starves.
  Runnable* pop(bool takes_user_code) noexcept;
  /// The calling thread's index among those that are running runnables, or -1.
  int index_of_caller() const noexcept;
  /// If runnables are queued, wakes the blocked callers and posts a turn.
  void request_threads() noexcept;
  void post_turn() noexcept;
  /// Makes `asio_timer_` expire no later than the earliest of `timers_`.
  void arm_asio_timer();

  Process process_;
  int threads_;
  TimerQueue timers_;
  std::optional<BlockingThread> file_thread_;
  FileRunnable file_runnable_{*this};

  mutable std::mutex mutex_;
  // This and `asio_timer_` are empty after `retire` or `leave_context`.
  boost::asio::any_io_executor executor_;
  std::optional<boost::asio::steady_timer> asio_timer_;
  Time asio_expiry_ = Time::max();
  RunQueue library_runnables_;
  RunQueue user_runnables_;
  bool is_users_turn_ = false;
  int queued_ = 0;
  int turns_ = 0;                                       // Handlers posted or running.
  emergency::Vector<std::thread::id> running_threads_;  // The threads that are taking runnables.
  emergency::Vector<Waiter*> waiters_;
  emergency::Deque<ActionPtr> file_actions_;  // The first is running, or is about to.
  bool is_unattended_ = false;
  bool is_retired_ = false;
};

}  // namespace troupe::detail
