#pragma once

#include <deque>
#include <vector>

#include "actors/core/scheduler/timer_queue.hpp"
#include "actors/testkit/stage_state.hpp"

namespace troupe::detail {

/// The jobs of a stage and its virtual time. It runs one job when it is told to.
class Stepper {
 public:
  using Time = Clock::Time;

  Stepper(StageState& state, std::chrono::nanoseconds step_time)
      : state_(state), step_time_(step_time) {}

  // From any thread.
  void add(Job& job);
  /// It is ready when the one before it has run.
  void add_disk_job(ActionPtr action);
  TimerQueue& timers() { return timers_; }
  Time now() const { return now_; }

  /// Puts the test itself in line, as a step that sets `resumed`.
  void add_test(const MessageInfo& message, bool& resumed);
  /// Runs a job that is ready now. Returns false if there is none.
  bool step();
  bool is_in_step() const { return is_in_step_; }
  /// Calls `work`, which must not throw, as if it were a step.
  template <class Work>
  void as_runtime(Work work) {
    is_in_step_ = true;
    work();
    is_in_step_ = false;
  }

  /// When a job next becomes ready, or `Time::max()`.
  Time next_time() const;
  void move_to(Time time) { now_ = std::max(time, now()); }
  /// So that deadlines pass even while some actor never rests.
  void keep_time_moving();

  std::vector<const ActorName*> stalled() const;
  /// Lets the stalled actors go on. Returns whether there were any.
  bool end_stalls();

 private:
  struct Entry {
    ActorName* actor;
    MessageInfo message;
    Job* job = nullptr;
    StageState::ActorWatcher* mailbox = nullptr;  // Which has the letter instead.
    ActionPtr action{};
    bool was_delayed = false;
  };
  /// One actor's. It nearly always has one, for which a deque is slow.
  struct Jobs {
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
  /// Makes ready what is due.
  void collect_due();
  /// Takes the entry away if a fault holds it up.
  bool apply_delay(Entry& entry);

  StageState& state_;
  std::chrono::nanoseconds step_time_;
  std::atomic<Time> now_{};
  bool is_in_step_ = false;
  std::vector<Jobs> ready_;        // By actor, oldest first.
  std::vector<int> ready_actors_;  // The longest waiting first.
  std::vector<Delayed> delayed_;
  TimerQueue timers_;
  std::deque<Entry> disk_queue_;
  bool is_disk_busy_ = false;
};

}  // namespace troupe::detail
