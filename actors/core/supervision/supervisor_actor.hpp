#pragma once

#include <functional>
#include <optional>

#include <troupe/supervisor.hpp>

#include "actors/core/scheduler/emergency_containers.hpp"
#include "actors/core/supervision/child_registry.hpp"
#include "actors/core/supervision/worker.hpp"

namespace troupe::detail {

/// The actor behind `Supervisor`, and the root of every runtime's tree.
///
///     running -> suspending -> suspended -> running again, after `Resume`
///     any of those -> stopping -> stopped, after `Shutdown`
///
/// A supervisor is restarted in place, so that its handles stay valid. It suspends when it has had
/// too many restarts, or when its parent restarts it along with a sibling. Its workers and child
/// supervisors are then halted but kept, and it sends its parent `Exited`. The parent either
/// resumes it or stops it. Stopping is final.
///
/// Most messages only record what has to happen, in `to_halt_` and `to_start_`, and then call
/// `advance`. The actor's turns count as users' code, since they call event handlers and destroy
/// workers' bodies.
class SupervisorActor final : public Service {
 public:
  /// If it `stands_alone`, its ancestors never restart it, and their joins neither wait for its
  /// workers nor report its failures.
  SupervisorActor(Place place, SupervisorOptions options, bool stands_alone);

  static std::shared_ptr<SupervisorActor> of(const Parent& parent) { return parent.actor_; }
  /// Starts a supervisor that stands alone, and that stops when its last handle goes. Its parent
  /// still stops it, and receives its events.
  static Supervisor start_owned(const Parent& parent, SupervisorOptions options);

  /// Is called when a child supervisor has failed for good. Set it before there is any child.
  std::function<void(const std::exception_ptr&)> on_subtree_failure;

  // From any thread.

  ChildRegistry& registry() { return registry_; }
  std::int64_t restarts() const { return restarts_; }
  /// Whether this supervisor or one of its ancestors has been asked to stop.
  bool is_ending() const;
  bool has_stopped() const { return phase_ == Phase::stopped; }
  void add(std::shared_ptr<WorkerSlot> worker, Restart restart);
  void add(std::shared_ptr<SupervisorActor> subtree, Restart restart);
  void stop(Reply<void> reply) override { stop_because(nullptr, std::move(reply)); }
  /// Stops this supervisor, and makes joins on it and on the supervisors below it fail with
  /// `cause`.
  void stop_because(std::exception_ptr cause, Reply<void> reply);
  /// Stops this supervisor, and blocks until no worker below it is running, not even an overdue
  /// one. Only a plain thread may call it.
  void stop_and_wait();
  void withdraw(RequestId id) override { send(*this, Withdraw{id}); }
  /// Sends an event to the handlers of this supervisor and its ancestors.
  void announce(TreeEvent::Kind kind, const std::string& about,
                const std::exception_ptr& error) noexcept;
  /// Makes sure that a final failure is not silent. If no event handler is set here or above, the
  /// failure goes to `UnheardFailures`. That prints it, unless a caller gets an error caused by
  /// `origin` or, if it `fails_joins`, a join reports it.
  void ensure_reported(const std::exception_ptr& error, const std::exception_ptr& origin,
                       bool fails_joins) noexcept;

  /// A child that can be restarted. Exactly one of `worker` and `subtree` is set.
  struct Child {
    std::shared_ptr<WorkerSlot> worker;
    std::shared_ptr<SupervisorActor> subtree;
    Restart restart;
    bool alive = false;
    bool leaving = false;  // It will not be started again.
    bool overdue = false;  // It missed its stop deadline, and may still be on a thread.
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
  struct Shutdown {  // `cause` is the failure that led to the stop, or null.
    std::exception_ptr cause;
    Reply<void> reply;
  };
  // From children.
  struct Exited {  // A worker's body has ended, or a supervisor has suspended.
    ChildId id;
    std::exception_ptr error;
  };
  struct Left {  // A supervisor has stopped.
    ChildId id;
    std::exception_ptr failure;
  };
  // Each supervisor passes these three on to its parent. They all take that one route, so a failure
  // arrives before the `WorkerGone` that would complete a join.
  struct Report {
    TreeEvent event;
  };
  struct Failed {  // No restart will recover from this failure, so joins report it.
    std::exception_ptr error;
  };
  struct WorkerGone {};
  // From timers and the registry.
  struct Overdue {  // A stop deadline has passed. An `id` of 0 means that of the services.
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
  /// The parent, if its joins cover this supervisor's workers and failures, and otherwise null.
  SupervisorActor* counting_parent() const { return stands_alone_ ? nullptr : place().parent(); }

  void report(TreeEvent event);
  void report(TreeEvent::Kind kind, const std::string& about,
              const std::exception_ptr& error) noexcept;
  /// Keeps the first failure for joins, and passes `error` up the tree.
  void record_failure(const std::exception_ptr& error);
  std::exception_ptr overdue_error(const Member& member) const noexcept;

  void begin(ChildId id, Child& child);
  /// Asks the child to end, and returns whether the supervisor must wait for that. If it returns
  /// false, the child may already have been erased.
  bool halt(ChildId id);
  void erase(ChildId id, const std::exception_ptr& failure);
  /// Schedules the restart of a child that has ended, and of the siblings that the strategy names.
  /// After too many restarts, it suspends this supervisor instead.
  void plan_restart(ChildId id, const std::exception_ptr& error);
  void suspend(std::exception_ptr failure);

  /// Takes the next step: halts the children in `to_halt_`, then starts those that are due or
  /// completes a suspension or a stop, and answers the joins that are ready.
  void advance();
  void start_due_children();
  /// Stops the servers, sinks and links, one role at a time. Returns whether all have stopped.
  bool stop_services();
  void finish_stopping();
  void answer_joins();
  void collect_sinks(ChildRegistry::Members& sinks) const;

  SupervisorOptions options_;
  bool stands_alone_;
  bool is_observed_;  // Whether an event handler is set here or above.

  // For any thread.
  ChildRegistry registry_;
  std::atomic<bool> stop_requested_ = false;
  std::atomic<Phase> phase_ = Phase::running;
  // The workers here and below. `add` increments it at once in each ancestor that counts them, so
  // that a join after a `start` waits. Decrements travel as messages, behind any failure.
  std::atomic<std::int64_t> workers_ = 0;
  std::atomic<std::int64_t> restarts_ = 0;
  std::atomic<std::int64_t> resumes_ = 0;
  UnheardFailures::Joins waiting_joins_ = 0;

  emergency::Map<ChildId, Child> children_;
  emergency::Set<ChildId> to_halt_;  // Halted one at a time, the newest first.
  // When each is due. None starts until `to_halt_` is empty.
  emergency::Map<ChildId, Clock::Time> to_start_;
  std::optional<Clock::Timer> timer_;     // For the next start, or for the services' deadline.
  emergency::Deque<Clock::Time> recent_;  // Restarts within the period.
  std::exception_ptr cause_;              // Why it is suspending or stopping.
  std::exception_ptr failure_;            // What joins fail with.
  emergency::Vector<Join> joins_;
  emergency::Vector<Reply<void>> stops_;
};

}  // namespace troupe::detail
