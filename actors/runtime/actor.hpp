#pragma once

#include <memory>
#include <utility>

#include "actors/runtime/caf_adapter.hpp"
#include "actors/runtime/scheduler.hpp"
#include "kernels/cpu/cpu.hpp"

namespace troupe::detail {

/// What the actors of one runtime run on. Each of them keeps it alive.
struct Host {
  Host(std::shared_ptr<Scheduler> jobs, std::shared_ptr<Clock> time, kernels::Isa kernel_isa)
      : scheduler(std::move(jobs)), clock(std::move(time)), isa(kernel_isa), system(*scheduler) {}

  std::shared_ptr<Scheduler> scheduler;
  std::shared_ptr<Clock> clock;
  kernels::Isa isa;
  ActorSystem system;
};

/// The base of every full actor. A subclass lists its messages as plain structs and has a public
/// `on(Message&)` for each. It lives while it has mail or a holder.
class Actor : public Endpoint, public Mailbox::Owner {
 public:
  explicit Actor(std::shared_ptr<Host> host, bool runs_user_code = false)
      : host_(std::move(host)), mailbox_(host_->system, runs_user_code) {}

  const std::shared_ptr<Host>& host() const { return host_; }
  Scheduler& scheduler() const { return *host_->scheduler; }
  Clock& clock() const { return *host_->clock; }

  void post(ActionPtr action) { mailbox_.post(std::move(action), *this); }

  void execute(ActionPtr handler) override;
  void wait(Waiter& waiter) final;
  boost::asio::execution_context& socket_context() final;

 private:
  std::shared_ptr<Host> host_;
  Mailbox mailbox_;
};

template <class A>
std::shared_ptr<A> shared(A& actor) {
  return {actor.shared_from_this(), &actor};
}

/// The action of `actor` handling `message`. If that throws, the message's `reply` gets the error.
template <class A, class Message>
ActionPtr delivery(A& actor, Message message) {
  return make_action([&actor, message = std::move(message)]() mutable {
    try {
      actor.on(message);
    } catch (...) {
      if constexpr (requires { message.reply; }) message.reply.fail(std::current_exception());
    }
  });
}

template <class A, class Message>
void send(A& actor, Message message) {
  actor.post(delivery(actor, std::move(message)));
}

/// Sends `message` at `time`, if the actor is still there.
template <class A, class Message>
Clock::Timer send_at(A& actor, Clock::Time time, Message message) {
  return actor.clock().set_timer(time, make_action([weak = std::weak_ptr(shared(actor)), message] {
                                   if (const auto alive = weak.lock()) send(*alive, message);
                                 }));
}

/// A reply that calls `function(error, value)`, on whichever thread answers.
template <class T, class Function>
Reply<T> make_reply(Function function) {
  struct Holder final : Completion<T> {
    explicit Holder(Function&& held) : function(std::move(held)) {}
    void complete(std::exception_ptr error, Stored<T> value) noexcept override {
      const std::unique_ptr<Holder> self(this);
      function(std::move(error), std::move(value));
    }
    Function function;
  };
  return Reply<T>(new Holder(std::move(function)));
}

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
