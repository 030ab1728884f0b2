#include "actors/core/actor/actor.hpp"

#include <boost/asio/any_io_executor.hpp>

#include "engine/tensor/fail.hpp"

namespace troupe::detail {
namespace {

/// Runs a user's completion handler that has no executor of its own.
class HandlerRunnable final : public Runnable, public emergency::Allocated<HandlerRunnable> {
 public:
  explicit HandlerRunnable(ActionPtr handler) : handler_(std::move(handler)) {
    runs_user_code = true;
  }

  void run() noexcept override {
    const std::unique_ptr<HandlerRunnable> self(this);
    try {
      handler_->run();
    } catch (...) {  // The handler has no caller to report to, and must not end the process.
      write_unheard(std::current_exception(), "a handler threw: ");
    }
  }

  Label label() const noexcept override { return {nullptr, "handler"}; }

 private:
  ActionPtr handler_;
};

}  // namespace

void Actor::post(ActionPtr action, const std::type_info& message) {
  if (process().is_inherited()) return;
  if (own_watcher_) own_watcher_->note_message(message);
  Tracer& tracer = host_->tracer;
  if (tracer.is_on()) action = tracer.follow(action, message, path());
  mailbox_.post(std::move(action), *this);
}

void Actor::execute(ActionPtr handler) {
  process().require_own();
  // The handler may drop the last holder of this actor before `submit` returns.
  const std::shared_ptr<Scheduler> kept_scheduler = host_->scheduler;
  kept_scheduler->submit(*new HandlerRunnable(std::move(handler)), Scheduler::Priority::next);
}

void Actor::wait(Waiter& waiter) {
  if (scheduler().owns_current_thread()) {
    fail(Errc::would_deadlock,
         "a blocking call was made on one of the runtime's threads. Await its async_ form instead");
  }
  scheduler().wait(waiter);
}

boost::asio::execution_context& Actor::socket_context() {
  process().require_own();
  return boost::asio::query(scheduler().socket_executor(), boost::asio::execution::context);
}

}  // namespace troupe::detail
