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

/// The work-stealing scheduler that a runtime uses by default.
///
/// The pool has a fixed number of slots, each with a run queue and a thread. Only a thread that
/// holds a slot runs runnables, so the thread budget is never exceeded. A thread that makes a
/// blocking call may borrow the slot of a sleeping pool thread and run the library's runnables
/// itself, which saves two wake-ups for each call.
///
/// An idle thread spins briefly, looking for a runnable to steal, and then sleeps. There is no
/// timer thread: busy threads check the timers between runnables, and the thread that has slept
/// longest wakes for the earliest timer.
class Pool final : public Scheduler, public Clock {
 public:
  static std::shared_ptr<Pool> start(int threads);
  /// Finishes the queued runnables and ends the threads. Later runnables run on the threads that
  /// submit them, so that a call on a handle that outlives the pool still gets its error.
  void retire();

  explicit Pool(int threads);

  int concurrency() const noexcept override { return static_cast<int>(slots_.size()); }
  void submit(Runnable& runnable, Priority priority) noexcept override;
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
    void push(Runnable& runnable) noexcept;
    /// Takes the oldest runnable. Returns null if there is none, or if that runnable runs a user's
    /// code and `skips_user_code` is set.
    Runnable* pop(bool skips_user_code) noexcept;

   private:
    BriefMutex mutex_;
    RunQueue runnables_;
    std::atomic<int> size_ = 0;
  };

  /// The right to run runnables, and the scheduling state of the thread that holds it.
  struct ThreadSlot {
    enum class State : std::uint8_t { awake, asleep, borrowed };

    SharedQueue queue;
    /// Takes the place of `next` when a user's code makes a runnable ready. That code may keep
    /// running for a long time, so another thread steals the runnable if `runnables_run` does not
    /// advance.
    alignas(64) std::atomic<Runnable*> stealable_next = nullptr;
    std::atomic<std::uint32_t> runnables_run = 0;

    // Only the thread that holds the slot uses the following. `next` runs right after the current
    // runnable, while their data is still in this core's cache, and cannot be stolen.
    alignas(64) Runnable* next = nullptr;
    int streak = 0;  // How many runnables in a row have bypassed the queues.
    bool took_from_outside = false;
    bool in_user_code = false;
    bool is_borrowed = false;
    int collisions = 0;  // Since `first_collision`.
    Time first_collision;
    Time backoff_until;  // Until then, the thread steals no runnable that runs a user's code.

    // Under `mutex_`.
    State state = State::awake;
    Time wakes_at = Time::max();
    std::condition_variable changed;
    std::thread::id own_thread;
  };

  void work(int index);
  void run(ThreadSlot& slot, Runnable& runnable) noexcept;
  /// Takes a runnable of this slot, or one that was submitted from outside the pool.
  Runnable* take_own(ThreadSlot& slot) noexcept;
  Runnable* steal(ThreadSlot& thief) noexcept;
  /// Spins briefly, looking for a runnable. The caller must have incremented `searching_`, and this
  /// decrements it. `borrower` is the blocking call that has borrowed the slot, or null.
  Runnable* search(ThreadSlot& slot, const Waiter* borrower) noexcept;
  /// Sleeps until there is work, and returns true with `searching_` incremented. Returns false when
  /// the thread should end.
  bool sleep(ThreadSlot& slot);
  /// Gives the calling thread the slot of a sleeping pool thread. Returns null if none sleeps.
  ThreadSlot* borrow_slot();
  void return_slot(ThreadSlot& slot);
  void submit_from_outside(Runnable& runnable) noexcept;
  bool has_work() const noexcept;
  void wake_one() noexcept;
  /// With the lock held. Wakes the longest sleeper if a timer is due before it would wake.
  void wake_for_timers() noexcept;
  std::atomic<std::thread::id>& holder_of(const ThreadSlot& slot) {
    return slot_holders_[&slot - slots_.data()];
  }

  // On one CPU, a thread that spins only delays the thread that would give it work. And if it ran
  // as soon as it was woken, the two would switch for every request, and none would be batched.
  const bool is_on_one_cpu_ = is_confined_to_one_cpu();
  std::vector<ThreadSlot> slots_;
  /// The thread that holds each slot. A thread finds its slot by searching this list, so the pool
  /// needs no thread-local state.
  std::vector<std::atomic<std::thread::id>> slot_holders_;
  // Runnables from threads that hold no slot.
  SharedQueue outside_;
  TimerQueue timers_;

  // No wake-up is lost: a submitter pushes its runnable and then reads these counts, while a pool
  // thread changes the counts and then looks for runnables. All of that is sequentially consistent,
  // so at least one of the two sees what the other did.
  alignas(64) std::atomic<int> searching_ = 0;
  std::atomic<int> sleeping_ = 0;
  std::atomic<bool> slot_wanted_ = false;

  alignas(64) std::mutex mutex_;
  std::vector<ThreadSlot*> sleepers_;  // The last is woken first.
  bool retiring_ = false;
  std::atomic<int> live_threads_ = 0;
  // The submitter that is running runnables, once the pool's threads have ended.
  std::atomic<std::thread::id> drainer_;

  std::vector<std::thread> threads_;
  BlockingThread file_thread_{"troupe-file"};
  SocketThread socket_thread_;
};

}  // namespace troupe::detail
