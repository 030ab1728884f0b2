#pragma once

#include <memory>

#include "actors/runtime/scheduler.hpp"

// All that troupe knows of CAF is behind this header, in caf_adapter.cpp.
namespace troupe::detail {

/// A `caf::actor_system` that has no thread, and runs on a `Scheduler`.
class ActorSystem {
 public:
  explicit ActorSystem(Scheduler& scheduler);
  /// Every mailbox must be gone.
  ~ActorSystem();

 private:
  friend class Mailbox;
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

/// A CAF actor that runs the actions sent to it, in order and one at a time.
class Mailbox {
 public:
  struct Owner : std::enable_shared_from_this<Owner> {};

  Mailbox(ActorSystem& system, bool runs_user_code);
  ~Mailbox();

  /// From any thread. While it has mail, the mailbox holds `owner`, which must keep it alive.
  /// What an action throws is dropped.
  void post(ActionPtr action, Owner& owner);

 private:
  class Turn;
  std::unique_ptr<Turn> turn_;
};

}  // namespace troupe::detail
