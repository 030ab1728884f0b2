#pragma once

#include <atomic>
#include <string>

#include <boost/asio/cancellation_signal.hpp>

#include <troupe/supervisor.hpp>

#include "actors/runtime/actor.hpp"

namespace troupe::detail {

/// One life of a worker. Its mailbox is the executor of the body's coroutine.
class WorkerActor final : public Actor {
 public:
  WorkerActor(std::shared_ptr<Host> host, std::shared_ptr<Endpoint> alarms, std::string name,
              int restarts)
      : Actor(std::move(host), true),
        alarms_(std::move(alarms)),
        name_(std::move(name)),
        restarts_(restarts) {}

  struct Begin {  // Answered when the body has ended, with what it threw.
    const WorkerBody* body;
    Reply<void> reply;
  };
  struct Cancel {};

  void on(Begin& message);
  void on(Cancel& message);

  void request_stop();
  void execute(ActionPtr handler) override { post(std::move(handler)); }

 private:
  friend Worker;
  static Task<> live(const WorkerBody* body, Worker self);

  std::shared_ptr<Endpoint> alarms_;
  std::string name_;
  int restarts_;
  std::atomic<bool> stop_requested_ = false;
  boost::asio::cancellation_signal cancellation_;
};

/// Whether `error` is only how an await ends when it is cancelled.
bool is_cancellation(const std::exception_ptr& error);

}  // namespace troupe::detail
