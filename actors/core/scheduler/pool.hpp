#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "actors/core/scheduler/brief_mutex.hpp"
#include "actors/core/scheduler/scheduler.hpp"
#include "actors/core/scheduler/threads.hpp"
#include "actors/core/scheduler/timer_queue.hpp"

namespace troupe::detail {

/// A work-stealing scheduler with a fixed number of seats. Only a thread in a seat runs jobs. Each
/// seat has a worker, and a blocked caller may borrow the seat of one that sleeps. An idle worker
/// spins briefly and then sleeps until there is work. The longest sleeper also keeps the timers.
class Pool final : public Scheduler, public Clock {
 public:
  static std::shared_ptr<Pool> start(int threads);
  /// Finishes the queued jobs and ends the threads. Later jobs run on the threads that submit
  /// them, so that a handle that outlives the pool still gets its refusal.
  void retire();

  explicit Pool(int threads);

  int concurrency() const noexcept override { return static_cast<int>(seats_.size()); }
  void submit(Job& job, Priority priority) noexcept override;
  int current_thread() const noexcept override;
  bool note_collision() noexcept override;
  bool owns_current_thread() const noexcept override;
  void wait(Waiter& waiter) override;
  void run_blocking(ActionPtr action) override { file_thread_.run(std::move(action)); }
  boost::asio::any_io_executor socket_executor() override;

  Time now() const noexcept override { return std::chrono::steady_clock::now(); }
  std::chrono::system_clock::time_point wall_time() const noexcept override {
    return std::chrono::system_clock::now();
  }
  Timer set_timer(Time time, ActionPtr action) override;
  void cancel_timer(Timer timer) override { timers_.remove(timer); }

 private:
  class alignas(64) SharedQueue {
   public:
    bool is_empty() const noexcept { return size_.load() == 0; }
    void push(Job& job) noexcept;
    /// The oldest job, or nothing if that runs a user's code and the caller shuns such jobs.
    Job* pop(bool shuns_user_code) noexcept;

   private:
    BriefMutex mutex_;
    JobQueue jobs_;
    std::atomic<int> size_ = 0;
  };

  struct Seat {
    enum class State : std::uint8_t { awake, asleep, lent };

    SharedQueue queue;
    /// The next job, when a user's code made it ready. That code may run on for long, so another
    /// thread takes the job if `turns` stands still.
    alignas(64) std::atomic<Job*> offered = nullptr;
    std::atomic<std::uint32_t> turns = 0;

    // For the thread in the seat.
    alignas(64) Job* next = nullptr;
    int streak = 0;  // Turns taken ahead of the queues.
    bool took_from_outside = false;
    bool in_user_code = false;
    bool is_lent = false;
    int collisions = 0;  // Since `first_collision`.
    Time first_collision;
    Time aloof_until;  // Until then it takes no user's code from other seats.

    // Under `mutex_`.
    State state = State::awake;
    Time wakes_at = Time::max();
    std::condition_variable changed;
    std::thread::id worker;
  };

  void work(int index);
  void run(Seat& seat, Job& job) noexcept;
  Job* take_own(Seat& seat) noexcept;
  Job* steal(Seat& thief) noexcept;
  /// Spins for a job. The caller has counted itself in `searching_`, and is not counted after.
  Job* search(Seat& seat, const Waiter* borrower) noexcept;
  /// Returns false when the worker should end. Otherwise it is counted in `searching_`.
  bool sleep(Seat& seat);
  Seat* borrow_seat();
  void return_seat(Seat& seat);
  void submit_from_outside(Job& job) noexcept;
  bool has_work() const noexcept;
  void wake_one() noexcept;
  void call_timekeeper() noexcept;
  std::atomic<std::thread::id>& occupant(const Seat& seat) {
    return occupants_[&seat - seats_.data()];
  }

  std::vector<Seat> seats_;
  /// Who sits where. Looking here takes the place of thread-local state.
  std::vector<std::atomic<std::thread::id>> occupants_;
  SharedQueue outside_;
  TimerQueue timers_;

  // A submitter pushes and then reads these; a worker changes them and then looks for work. All of
  // that is sequentially consistent, so one of the two sees the other.
  alignas(64) std::atomic<int> searching_ = 0;
  std::atomic<int> sleeping_ = 0;
  std::atomic<bool> seat_wanted_ = false;

  alignas(64) std::mutex mutex_;
  std::vector<Seat*> sleepers_;  // The last is woken first.
  bool retiring_ = false;
  std::atomic<int> workers_ = 0;
  std::atomic<std::thread::id> drainer_;  // Who runs jobs, once there are no workers.

  std::vector<std::thread> threads_;
  BlockingThread file_thread_{"troupe-file"};
  SocketThread socket_thread_;
};

}  // namespace troupe::detail
