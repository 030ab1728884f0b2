#include "actors/supervision/worker.hpp"

#include <boost/asio/bind_cancellation_slot.hpp>
#include <boost/asio/co_spawn.hpp>

namespace troupe {
namespace detail {

Task<> WorkerActor::live(const WorkerBody* body, Worker self) {
  if (!self.stop_requested()) co_await (*body)(self);
}

void WorkerActor::on(Begin& message) {
  const std::shared_ptr<WorkerActor> self = shared(*this);
  auto ended = [self, reply = std::move(message.reply)](std::exception_ptr error) mutable {
    self->cancellation_.slot().clear();  // It holds the executor, and so this actor.
    reply.answer(std::move(error), {});
  };
  asio::co_spawn(asio::any_io_executor(EndpointExecutor(self)), live(message.body, Worker(self)),
                 asio::bind_cancellation_slot(cancellation_.slot(), std::move(ended)));
}

void WorkerActor::on(Cancel& /*message*/) { cancellation_.emit(asio::cancellation_type::terminal); }

void WorkerActor::request_stop() {
  if (!stop_requested_.exchange(true)) send(*this, Cancel{});
}

bool is_cancellation(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const Error& ours) {
    return ours.code() == Errc::cancelled;
  } catch (const boost::system::system_error& asios) {
    return asios.code() == asio::error::operation_aborted;
  } catch (...) {
    return false;
  }
}

}  // namespace detail

const std::string& Worker::name() const noexcept { return actor_->name_; }
int Worker::restarts() const noexcept { return actor_->restarts_; }
bool Worker::stop_requested() const noexcept { return actor_->stop_requested_; }
const std::shared_ptr<detail::Endpoint>& Worker::alarms() const noexcept { return actor_->alarms_; }

}  // namespace troupe
