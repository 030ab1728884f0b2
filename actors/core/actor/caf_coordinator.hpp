#pragma once

#include <caf/actor_control_block.hpp>
#include <caf/detail/simple_actor_clock.hpp>
#include <caf/execution_unit.hpp>
#include <caf/scheduler/abstract_coordinator.hpp>
#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "actors/core/scheduler/scheduler.hpp"

namespace troupe::detail {

/// CAF's timers, on a `Clock`. troupe's own actors set none.
class CafClock final : public caf::detail::simple_actor_clock {
 public:
  /// A timer fires only while `owner` is alive.
  CafClock(Clock& clock, const std::weak_ptr<void>& owner) : clock_(clock), owner_(owner) {}

  time_point now() const noexcept override { return clock_.now(); }
  void set_ordinary_timeout(time_point time, caf::abstract_actor* self, caf::atom_value type,
                            std::uint64_t id) override;
  void set_multi_timeout(time_point time, caf::abstract_actor* self, caf::atom_value type,
                         std::uint64_t id) override;
  void set_request_timeout(time_point time, caf::abstract_actor* self, caf::message_id id) override;
  void cancel_ordinary_timeout(caf::abstract_actor* self, caf::atom_value type) override;
  void cancel_request_timeout(caf::abstract_actor* self, caf::message_id id) override;
  void cancel_timeouts(caf::abstract_actor* self) override;
  void schedule_message(time_point time, caf::strong_actor_ptr receiver,
                        caf::mailbox_element_ptr content) override;
  void schedule_message(time_point time, caf::group target, caf::strong_actor_ptr sender,
                        caf::message content) override;
  void cancel_all() override;

 private:
  /// Calls `edit` with the lock held, and then keeps one timer set for the earliest entry.
  template <class Edit>
  void change(Edit edit);
  /// Sends the messages and timeouts that are due.
  void send_due();

  Clock& clock_;
  const std::weak_ptr<void>& owner_;
  std::mutex mutex_;
  std::optional<Clock::Timer> timer_;
};

/// Replaces CAF's scheduler, whose threads poll when they are idle. A `Mailbox` schedules itself,
/// so only two kinds of actor come through here: users' own CAF actors, and CAF's internal actors
/// as they exit with the system.
class CafCoordinator final : public caf::scheduler::abstract_coordinator,
                             private caf::execution_unit {
 public:
  CafCoordinator(caf::actor_system& system, Scheduler& runnables, Clock& clock)
      : abstract_coordinator(system),
        execution_unit(&system),
        scheduler_(runnables),
        clock_(clock, owner_) {}

  void enable_user_actors(std::weak_ptr<void> owner);
  void stop_user_actors(Reply<void> reply);

  void enqueue(caf::resumable* actor) override;
  caf::actor_clock& clock() noexcept override { return clock_; }
  bool detaches_utility_actors() const override { return false; }
  void start() override {}  // The base would start a thread for its printer.
  void stop() override;

 private:
  class UserActorTurn;

  void exec_later(caf::resumable* actor) override;
  /// Remembers a user's actor when it first runs, so that `stop_user_actors` can kill it.
  void track(caf::resumable& actor);
  /// Releases `lock`, and answers the stop requests if no user's actor is left.
  void answer_if_gone(std::unique_lock<std::mutex>& lock);

  Scheduler& scheduler_;
  std::weak_ptr<void> owner_;
  CafClock clock_;
  // Actors that became ready while there was no owner. `stop` runs them.
  std::deque<caf::resumable*> exiting_;

  std::mutex mutex_;
  std::map<caf::actor_id, caf::weak_actor_ptr> user_actors_;  // Those that have run, and not ended.
  int turns_ = 0;
  bool stopping_ = false;
  emergency::Vector<Reply<void>> stop_replies_;
};

}  // namespace troupe::detail
