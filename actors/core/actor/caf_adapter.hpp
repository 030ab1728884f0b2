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
  /// Every mailbox must be gone.
  ~ActorSystem();

  /// Lets users' own CAF actors run, each turn holding `owner`, which must keep this alive.
  void admit_guests(std::weak_ptr<void> owner);
  /// Kills them, and answers when they are gone.
  void stop_guests(Reply<void> reply);
  caf::actor_system& native();

  /// Making a system or an actor leaves the system's logger in a thread-local variable of CAF's,
  /// and a system cannot end while any thread has it. This takes it from the calling thread.
  void release_thread();

 private:
  friend class Mailbox;
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

/// A CAF actor that runs the actions sent to it, in order and one at a time.
class Mailbox {
 public:
  struct Owner : std::enable_shared_from_this<Owner> {};

  Mailbox(ActorSystem& system, const Endpoint& actor, bool runs_user_code);
  ~Mailbox();

  /// From any thread. While it has mail, the mailbox holds `owner`, which must keep it alive.
  /// What an action throws goes to standard error.
  void post(ActionPtr action, Owner& owner);
  /// From any thread. If no action is running or waiting, the caller's own code takes the place of
  /// one until it calls `leave`. Meanwhile it must keep the mailbox alive.
  bool try_enter() noexcept;
  void leave() noexcept;
  /// From any thread: whether an action is running or waiting.
  bool is_busy() const noexcept;
  /// From any thread: whether that thread is in one of the actions.
  bool is_running_here() const noexcept;
  /// From an action: later ones are destroyed without being run.
  void discard_from_now_on() noexcept;

 private:
  class Turn;
  std::unique_ptr<Turn> turn_;
};

}  // namespace troupe::detail
