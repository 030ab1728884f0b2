#pragma once

#include <memory>
#include <utility>

#include "actors/core/actor/host.hpp"

namespace troupe::detail {

/// The base of every actor that has a mailbox. A subclass declares its messages as plain structs,
/// and has a public `on` for each:
///
///     struct Get { Reply<int> reply; };
///     void on(Get& message) { message.reply.succeed(count_); }
///
/// `send(actor, Get{...})` then delivers one from any thread. Messages are handled one at a time,
/// so state that only `on` touches needs no lock. An actor lives for as long as it has messages or
/// a `shared_ptr` to it exists.
class Actor : public Endpoint, public Mailbox::Owner {
 public:
  Actor(std::shared_ptr<Host> host, const char* kind, bool runs_user_code)
      : host_(std::move(host)),
        own_watcher_(host_->scheduler->watch(*this, kind)),
        mailbox_(host_->system, *this, runs_user_code) {
    set_watcher(own_watcher_.get());
  }

  const std::shared_ptr<Host>& host() const { return host_; }
  Scheduler& scheduler() const { return *host_->scheduler; }
  Clock& clock() const { return *host_->clock; }

  /// Queues `action` in the mailbox. `message` names it in traces and in the test kit.
  void post(ActionPtr action, const std::type_info& message);

  /// If the actor is idle, calls `handle()` on this thread as if it were the next message, and
  /// returns true.
  template <class Handle>
  bool try_now(Handle handle) {
    if (process().is_inherited() || host_->tracer.is_on() || !mailbox_.try_enter()) return false;
    const std::unique_ptr<Mailbox, decltype([](Mailbox* entered) { entered->leave(); })> visit(
        &mailbox_);
    handle();
    return true;
  }

  void execute(ActionPtr handler) override;
  void wait(Waiter& waiter) final;
  void note_heard(const std::exception_ptr& error) noexcept final {
    host_->unheard->note_heard(error);
  }
  boost::asio::execution_context& socket_context() final;

 protected:
  Mailbox& mailbox() { return mailbox_; }
  const Mailbox& mailbox() const { return mailbox_; }

 private:
  std::shared_ptr<Host> host_;
  std::unique_ptr<Watcher> own_watcher_;
  Mailbox mailbox_;
};

/// `shared_from_this`, with the actor's own type.
template <class A>
std::shared_ptr<A> shared(A& actor) {
  return {actor.shared_from_this(), &actor};
}

/// Calls `actor.on(message)`. An exception goes to the message's `reply` or, if the message has no
/// such member, to standard error.
template <class A, class Message>
void deliver(A& actor, Message& message) noexcept {
  try {
    actor.on(message);
  } catch (...) {
    if constexpr (requires { message.reply; }) {
      message.reply.fail(std::current_exception());
    } else {
      write_unheard(std::current_exception(), "an actor could not handle a message: ");
    }
  }
}

/// An action that delivers `message` to `actor`.
template <class A, class Message>
ActionPtr delivery(A& actor, Message message) {
  return make_action([&actor, message = std::move(message)]() mutable { deliver(actor, message); });
}

/// Puts `message` in the actor's mailbox, from any thread. It never waits.
template <class A, class Message>
void send(A& actor, Message message) {
  actor.post(delivery(actor, std::move(message)), typeid(Message));
}

/// Like `send`, but if the actor is idle, the calling thread handles the message at once, which
/// saves three trips through the scheduler. Use it only for a message that is quick to handle. The
/// caller must hold no lock, and must keep `actor` alive even if the answer drops the last handle.
template <class A, class Message>
void hand_over(A& actor, Message message) {
  if (!actor.try_now([&] { deliver(actor, message); })) send(actor, std::move(message));
}

/// Sends `message` at `time`, if the actor is still there.
template <class A, class Message>
Clock::Timer send_at(A& actor, Clock::Time time, Message message) {
  return actor.clock().set_timer(time, make_action([weak = std::weak_ptr(shared(actor)), message] {
                                   if (const auto alive = weak.lock()) send(*alive, message);
                                 }));
}

/// Asks an actor to stop. It is answered when the actor has stopped.
struct Stop {
  Reply<void> reply;
};

/// Cancels the request `id`, if it is still waiting.
struct Withdraw {
  RequestId id;
};

/// Removes the request `id` from `waiting`. Dropping its reply fails it with `Errc::cancelled`.
template <class Requests>
void withdraw_from(Requests& waiting, RequestId id) {
  std::erase_if(waiting, [id](const auto& request) { return request.reply.id() == id; });
}

}  // namespace troupe::detail
