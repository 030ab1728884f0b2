#pragma once

#include <boost/asio/any_io_executor.hpp>
#include <boost/asio/steady_timer.hpp>
#include <mutex>
#include <optional>
#include <thread>

#include "actors/core/scheduler/threads.hpp"
#include "actors/core/scheduler/timer_queue.hpp"

namespace troupe::detail {

/// Runs jobs on a caller's Asio executor. It keeps them in its own queues, and posts at most one
/// handler for each thread, which takes jobs for a short turn. So the host's own handlers never
/// wait behind a backlog, and an idle runtime leaves the host's context with no work.
///
/// The host's loop may not be running, before it starts or after it stops. So a blocked caller
/// takes jobs too. It leaves users' code to the loop, unless it is a destructor, or a `stop`
/// after the loop has stopped. Those must not hang.
class GuestScheduler final : public Scheduler, public Clock {
 public:
  static std::shared_ptr<GuestScheduler> start(const boost::asio::any_io_executor& executor,
                                               int threads, bool has_file_thread);
  /// Lets go of the executor. From now on jobs run on the threads that submit them.
  void retire();
  /// The executor's context is ending.
  void leave_context();

  GuestScheduler(const boost::asio::any_io_executor& executor, int threads, bool has_file_thread);

  int concurrency() const noexcept override { return threads_; }
  void submit(Job& job, Priority priority) noexcept override;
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

  /// Runs the oldest of the file actions.
  struct FileJob final : Job {
    explicit FileJob(GuestScheduler& scheduler) : owner(scheduler) {}
    void run() noexcept override;
    Label label() const noexcept override { return {nullptr, "file"}; }

    GuestScheduler& owner;
  };

  std::shared_ptr<GuestScheduler> self() {
    return std::static_pointer_cast<GuestScheduler>(shared_from_this());
  }
  void take_turn() noexcept;

  // With the lock held.
  template <class GoesOn>
  void work(Lock& lock, bool takes_user_code, GoesOn goes_on) noexcept;
  Job* pop(bool takes_user_code) noexcept;
  int seat_of_caller() const noexcept;
  void call_for_help() noexcept;
  void post_turn() noexcept;
  void set_alarm();

  Process process_;
  int threads_;
  TimerQueue timers_;
  std::optional<BlockingThread> file_thread_;
  FileJob file_job_{*this};

  mutable std::mutex mutex_;
  boost::asio::any_io_executor executor_;  // Empty once it has been let go, as the alarm is.
  std::optional<boost::asio::steady_timer> alarm_;
  Time alarm_time_ = Time::max();
  JobQueue library_jobs_;
  JobQueue user_jobs_;
  bool is_users_turn_ = false;
  int queued_ = 0;
  int turns_ = 0;                               // Posted or running.
  emergency::Vector<std::thread::id> workers_;  // The threads that are taking jobs.
  emergency::Vector<Waiter*> waiters_;
  emergency::Deque<ActionPtr> file_actions_;  // The first is running, or is about to.
  bool is_unattended_ = false;
  bool is_retired_ = false;
};

}  // namespace troupe::detail
