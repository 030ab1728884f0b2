#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <unordered_map>
#include <vector>

#include "actors/runtime/actor.hpp"

namespace troupe::detail {

/// An actor that users hold handles to. Its runtime's root supervises it.
class Service : public Actor {
 public:
  /// Stopping goes in this order. Only sinks wait for the others to finish.
  enum class Role : std::uint8_t { supervisor, server, sink };

  Service(std::shared_ptr<Host> host, Role role) : Actor(std::move(host)), role_(role) {}

  Role role() const { return role_; }

  // From any thread, any number of times.

  /// Refuses new work, ends what is pending, and then answers.
  virtual void stop(Reply<void> reply) = 0;
  /// Answers once what a sink has taken so far is written, or is lost.
  virtual void drain(Reply<void> reply) { reply.succeed(); }

 private:
  Role role_;
};

/// Answered when the actor has stopped.
struct Stop {
  Reply<void> reply;
};

/// The top of a runtime's supervision tree. It keeps each service until that has stopped.
class Root final : public Actor {
 public:
  using Actor::Actor;

  struct Adopt {  // After a Stop, the service is stopped at once.
    std::shared_ptr<Service> service;
  };
  struct Forget {
    std::shared_ptr<Service> service;
  };
  struct DrainSinks {
    Reply<void> reply;
  };

  void on(Adopt& message);
  void on(Forget& message);
  void on(DrainSinks& message);
  void on(Stop& message);

  /// Stops `service`, and forgets it once it has. From any thread.
  void dismiss(const std::shared_ptr<Service>& service);

 private:
  using Services = std::list<std::shared_ptr<Service>>;

  Services& list_of(const Service& service);
  void continue_stopping();

  Services supervisors_;  // Each list has the newest first.
  Services servers_;
  Services sinks_;
  std::unordered_map<const Service*, Services::iterator> places_;
  std::vector<Reply<void>> stop_replies_;
  bool stopping_ = false;
  bool stopping_sinks_ = false;
};

}  // namespace troupe::detail
