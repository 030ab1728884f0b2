#pragma once

#include <memory>
#include <utility>

#include "actors/core/actor/host.hpp"

namespace troupe::detail {

/// The base of every full actor. A subclass lists its messages as plain structs and has a public
/// `on(Message&)` for each. It lives while it has mail or a holder.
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

  void post(ActionPtr action, const std::type_info& message);

  /// Calls `handle()` as the actor's next action, on this thread, if it is idle.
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

template <class A>
std::shared_ptr<A> shared(A& actor) {
  return {actor.shared_from_this(), &actor};
}

/// If handling `message` throws, its `reply` gets the error, if it has one.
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

/// The action of `actor` handling `message`.
template <class A, class Message>
ActionPtr delivery(A& actor, Message message) {
  return make_action([&actor, message = std::move(message)]() mutable { deliver(actor, message); });
}

template <class A, class Message>
void send(A& actor, Message message) {
  actor.post(delivery(actor, std::move(message)), typeid(Message));
}

/// As `send`, but an idle actor handles the message at once, on this thread, which saves three
/// trips through the scheduler. It is for messages that are quick to handle, from a caller that
/// holds no lock, and that keeps `actor` alive whatever the answer leads to.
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

/// Answered when the actor has stopped.
struct Stop {
  Reply<void> reply;
};

/// Cancels the request `id`, if it is still waiting.
struct Withdraw {
  RequestId id;
};

/// Removes, and so cancels, the element of `waiting` whose `reply` is for the request `id`.
template <class Requests>
void withdraw_from(Requests& waiting, RequestId id) {
  std::erase_if(waiting, [id](const auto& request) { return request.reply.id() == id; });
}

}  // namespace troupe::detail
