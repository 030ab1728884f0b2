#pragma once

#include <deque>
#include <vector>

#include "actors/core/scheduler/timer_queue.hpp"
#include "actors/testkit/stage_state.hpp"

namespace troupe::detail {

/// Holds a stage's pending runnables and its virtual time. Each call of `step` runs one ready
/// runnable, which the `Chooser` picks.
class Stepper {
 public:
  using Time = Clock::Time;

  Stepper(StageState& state, std::chrono::nanoseconds step_time)
      : state_(state), step_time_(step_time) {}

  // These four may be called from any thread.
  void add(Runnable& runnable);
  /// Adds a runnable for the file thread. Those run in order, so it becomes ready after the
  /// previous one.
  void add_disk_runnable(ActionPtr action);
  TimerQueue& timers() { return timers_; }
  Time now() const { return now_; }

  /// Adds a ready step that stands for the test's own thread. Running the step sets `resumed`.
  void add_test(const MessageInfo& message, bool& resumed);
  /// Runs a runnable that is ready now. Returns false if there is none.
  bool step();
  bool is_in_step() const { return is_in_step_; }
  /// Calls `work`, which must not throw, as if it were a step.
  template <class Work>
  void as_runtime(Work work) {
    is_in_step_ = true;
    work();
    is_in_step_ = false;
  }

  /// When a runnable next becomes ready, or `Time::max()`.
  Time next_time() const;
  void move_to(Time time) { now_ = std::max(time, now()); }
  /// Makes each step take at least 1 ms, so that deadlines pass even if some actor is never idle.
  void keep_time_moving();

  std::vector<const ActorName*> stalled() const;
  /// Lets the stalled actors go on. Returns whether there were any.
  bool end_stalls();

 private:
  struct Entry {
    ActorName* actor;
    MessageInfo message;
    Runnable* runnable = nullptr;
    // Set if the runnable handles a message from this actor's mailbox. The watcher then describes
    // that message, and `message` is filled in when the step runs.
    StageState::ActorWatcher* mailbox = nullptr;
    ActionPtr action{};
    bool was_delayed = false;
  };
  /// The ready runnables of one actor, of which the first `taken` have been removed. An actor
  /// nearly always has just one runnable, and a deque would be slow for that.
  struct Runnables {
    std::vector<Entry> entries;
    std::size_t taken = 0;
  };
  struct Delayed {
    Entry entry;
    const FaultRule* rule;
    Time until;
  };

  void make_ready(Entry entry);
  Entry take_ready();
  /// Makes ready the timers that are due, the file thread's next work, and the runnables whose
  /// delay has ended.
  void collect_due();
  /// If a `delay` or `stall` fault applies to `entry`, moves it to `delayed_` and returns true.
  bool apply_delay(Entry& entry);

  StageState& state_;
  std::chrono::nanoseconds step_time_;
  std::atomic<Time> now_{};
  bool is_in_step_ = false;
  std::vector<Runnables> ready_;   // Indexed by the actor's number.
  std::vector<int> ready_actors_;  // The actor that has waited longest is first.
  std::vector<Delayed> delayed_;
  TimerQueue timers_;
  std::deque<Entry> disk_queue_;
  bool is_disk_busy_ = false;
};

}  // namespace troupe::detail
