#pragma once

#include <memory>

#include "actors/core/scheduler/scheduler.hpp"

namespace caf {
class actor_system;
}

// All that troupe knows of CAF is behind this header, in the files named caf_*.
namespace troupe::detail {

/// A `caf::actor_system` that has no thread, and runs on a `Scheduler`.
class ActorSystem {
 public:
  ActorSystem(Scheduler& scheduler, Clock& clock);
  /// Every `Mailbox` of this system must have been destroyed.
  ~ActorSystem();

  /// Allows users' own CAF actors to run. Each of their turns holds `owner`, which must keep this
  /// system alive.
  void enable_user_actors(std::weak_ptr<void> owner);
  /// Kills the users' CAF actors, and answers when all have ended.
  void stop_user_actors(Reply<void> reply);
  caf::actor_system& native();

  /// Drops the calling thread's reference to this system's logger. CAF leaves one in a thread-local
  /// variable whenever a thread makes a system or an actor, and the system cannot be destroyed
  /// while any thread has one.
  void release_thread();

 private:
  friend class Mailbox;
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

/// The queue of one `Actor`. It is a CAF actor that runs the actions posted to it, in order and one
/// at a time.
class Mailbox {
 public:
  struct Owner : std::enable_shared_from_this<Owner> {};

  Mailbox(ActorSystem& system, const Endpoint& actor, bool runs_user_code);
  ~Mailbox();

  /// From any thread. The mailbox holds `owner` until it is empty again, and `owner` must keep the
  /// mailbox alive. An exception from an action is written to standard error.
  void post(ActionPtr action, Owner& owner);
  /// From any thread. If no action is running or queued, returns true, and the caller has the actor
  /// to itself until it calls `leave`. Actions that are posted meanwhile wait. The caller must keep
  /// the mailbox alive until then.
  bool try_enter() noexcept;
  void leave() noexcept;
  /// From any thread: whether an action is running or waiting.
  bool is_busy() const noexcept;
  /// From any thread: whether the calling thread is running one of this mailbox's actions.
  bool is_running_here() const noexcept;
  /// Makes the mailbox destroy later actions without running them. Only an action may call it.
  void discard_from_now_on() noexcept;

 private:
  class Turn;
  std::unique_ptr<Turn> turn_;
};

}  // namespace troupe::detail
