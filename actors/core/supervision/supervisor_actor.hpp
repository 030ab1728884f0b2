#pragma once

#include <functional>
#include <optional>

#include <troupe/supervisor.hpp>

#include "actors/core/scheduler/emergency_containers.hpp"
#include "actors/core/supervision/child_registry.hpp"
#include "actors/core/supervision/worker.hpp"

namespace troupe::detail {

/// A node of the supervision tree, the root included.
///
/// It is running, suspended or stopping. It suspends when it gives up or its parent restarts it:
/// its workers and supervisors are halted but kept, and then it tells its parent, which answers
/// with a `Resume` or a stop. Stopping is final.
///
/// Its turns count as users' code, since they call event handlers and destroy bodies.
class SupervisorActor final : public Service {
 public:
  /// One that `stands_alone` keeps its workers and failures out of its ancestors' joins.
  SupervisorActor(Place place, SupervisorOptions options, bool stands_alone);

  static std::shared_ptr<SupervisorActor> of(const Parent& parent) { return parent.actor_; }
  /// Starts a supervisor that its handles own. Its parent stops it and hears its events, but
  /// neither restarts it nor counts its workers and failures in a `join`.
  static Supervisor start_owned(const Parent& parent, SupervisorOptions options);

  /// Told when a child supervisor has failed for good. Set it before there is any child.
  std::function<void(const std::exception_ptr&)> on_subtree_failure;

  // From any thread.

  ChildRegistry& registry() { return registry_; }
  std::int64_t restarts() const { return restarts_; }
  /// Whether it, or one above it, has been asked to stop.
  bool is_ending() const;
  bool has_stopped() const { return phase_ == Phase::stopped; }
  void add(std::shared_ptr<WorkerSlot> worker, Restart restart);
  void add(std::shared_ptr<SupervisorActor> subtree, Restart restart);
  void stop(Reply<void> reply) override { stop_because(nullptr, std::move(reply)); }
  /// Joins, here and below, fail with `cause`.
  void stop_because(std::exception_ptr cause, Reply<void> reply);
  /// For a plain thread. Afterwards no worker below is running, not even an overdue one.
  void stop_and_wait();
  void withdraw(RequestId id) override { send(*this, Withdraw{id}); }
  /// Tells the event handlers, here and above.
  void announce(TreeEvent::Kind kind, const std::string& about,
                const std::exception_ptr& error) noexcept;
  /// Sees to it that somebody hears of a failure that is final: an event handler, a caller whose
  /// error comes from `origin`, a join if it `fails_joins`, or else standard error.
  void see_heard(const std::exception_ptr& error, const std::exception_ptr& origin,
                 bool fails_joins) noexcept;

  /// A worker or a supervisor.
  struct Child {
    std::shared_ptr<WorkerSlot> worker;
    std::shared_ptr<SupervisorActor> subtree;
    Restart restart;
    bool alive = false;
    bool leaving = false;  // It will not be started again.
    bool overdue = false;  // Its life has been given up, but may be on a thread still.
    std::optional<Clock::Timer> deadline{};
    emergency::Vector<Reply<void>> removals{};

    Member& member() const { return worker ? static_cast<Member&>(*worker) : *subtree; }
  };

  // From handles.
  struct Start {
    Child child;
  };
  struct Remove {  // Answered when the child is gone.
    ChildId id;
    Reply<void> reply;
  };
  struct Join {  // Answered when no worker is left below, and the sinks have drained.
    Reply<void> reply;
  };
  // From the parent.
  struct Suspend {};
  struct Resume {};
  struct Shutdown {  // `cause` is the failure that brought it down, if any.
    std::exception_ptr cause;
    Reply<void> reply;
  };
  // From children.
  struct Exited {  // A worker's life is over, or a supervisor has suspended.
    ChildId id;
    std::exception_ptr error;
  };
  struct Left {  // A supervisor has stopped.
    ChildId id;
    std::exception_ptr failure;
  };
  // These three are passed on up the tree, so they arrive in order.
  struct Report {
    TreeEvent event;
  };
  struct Failed {  // Something below was not cured.
    std::exception_ptr error;
  };
  struct WorkerGone {};
  // From timers and the registry.
  struct Overdue {  // Child 0 stands for the servers and sinks.
    ChildId id;
  };
  struct Advance {};

  void on(Start& message);
  void on(Remove& message);
  void on(Join& message);
  void on(Withdraw& message);
  void on(Suspend& message);
  void on(Resume& message);
  void on(Shutdown& message);
  void on(Exited& message);
  void on(Left& message);
  void on(Report& message) { report(std::move(message.event)); }
  void on(Failed& message) { record_failure(message.error); }
  void on(WorkerGone& message);
  void on(Overdue& message);
  void on(Advance& /*message*/) { advance(); }

 private:
  enum class Phase : std::uint8_t { running, suspending, suspended, stopping, stopped };

  void add_details(ActorSnapshot& snapshot) const override;
  /// Who counts this one's workers and failures, or null.
  SupervisorActor* accountant() const { return stands_alone_ ? nullptr : place().parent(); }

  void report(TreeEvent event);
  void report(TreeEvent::Kind kind, const std::string& about,
              const std::exception_ptr& error) noexcept;
  void record_failure(const std::exception_ptr& error);
  std::exception_ptr overdue_error(const Member& member) const noexcept;

  void begin(ChildId id, Child& child);
  /// Asks the child to end. Returns false, with the child perhaps gone, if there is no need to
  /// wait.
  bool halt(ChildId id);
  void erase(ChildId id, const std::exception_ptr& failure);
  void plan_restart(ChildId id, const std::exception_ptr& error);
  void suspend(std::exception_ptr failure);

  /// Does whatever the state now calls for.
  void advance();
  void start_due_children();
  /// Returns whether all servers and sinks have stopped.
  bool stop_services();
  void finish_stopping();
  void answer_joins();
  void collect_sinks(ChildRegistry::Members& sinks) const;

  SupervisorOptions options_;
  bool stands_alone_;
  bool is_observed_;  // By an event handler, here or above.

  // For any thread.
  ChildRegistry registry_;
  std::atomic<bool> stop_requested_ = false;
  std::atomic<Phase> phase_ = Phase::running;
  std::atomic<std::int64_t> workers_ =
      0;  // Here and below. A call adds one; only a message removes it.
  std::atomic<std::int64_t> restarts_ = 0;
  std::atomic<std::int64_t> resumes_ = 0;
  UnheardFailures::Joins waiting_joins_ = 0;

  emergency::Map<ChildId, Child> children_;
  emergency::Set<ChildId> to_halt_;                // One at a time, the last first.
  emergency::Map<ChildId, Clock::Time> to_start_;  // When due, once none is left to halt.
  std::optional<Clock::Timer> timer_;     // For the next start, or for the services' deadline.
  emergency::Deque<Clock::Time> recent_;  // Restarts within the period.
  std::exception_ptr cause_;              // Of suspending or stopping.
  std::exception_ptr failure_;            // For joins.
  emergency::Vector<Join> joins_;
  emergency::Vector<Reply<void>> stops_;
};

}  // namespace troupe::detail
