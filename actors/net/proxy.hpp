#pragma once

#include "actors/net/cluster_actor.hpp"

namespace troupe::detail {

/// The cluster of `host` if it has other ranks, and else null.
std::shared_ptr<ClusterActor> cluster_of_several(const Host& host);

/// Which rank owns an object that the whole job shares, such as a queue. The owning rank `offer`s
/// the object, and the other ranks reach it through a `Proxy`.
struct Location {
  /// The location of the object that `kind` and `name` identify. With no `rank`, the object is
  /// local and is not shared. Throws if the job has no such rank.
  static Location of(const Parent& parent, std::optional<int> rank, std::string_view kind,
                     std::string_view name);

  bool is_remote() const { return cluster && rank != cluster->rank(); }
  /// Lets the other ranks call `handler`. `handle` is the pointer that the object's handles share.
  /// Throws if an earlier object of the same name still has handles.
  void offer(const std::shared_ptr<Endpoint>& handle, CallHandler handler) const;

  std::shared_ptr<ClusterActor> cluster{};  ///< Null if the object is not shared.
  int rank = 0;
  std::string name{};
};

/// A service that forwards requests to a service on another rank. Stopping the proxy withdraws its
/// calls, and refuses later ones.
template <class Base = Service>
class Proxy : public Base {
 public:
  Proxy(Place place, const char* kind, Location location)
      : Base(std::move(place), kind, Role::server), location_(std::move(location)) {}

  void call(Payload payload, Reply<Payload> reply, Clock::Time deadline = Clock::Time::max()) {
    send(*location_.cluster, Call{location_.rank, location_.name, std::move(payload), caller_,
                                  std::move(reply), deadline});
  }

  void withdraw(RequestId id) final {
    send(*location_.cluster, ClusterActor::WithdrawCalls{caller_, id});
  }
  void stop(Reply<void> reply) final {
    send(*location_.cluster, ClusterActor::WithdrawCalls{caller_, std::nullopt});
    reply.succeed();
  }

 private:
  void add_details(ActorSnapshot& snapshot) const final {
    if (snapshot.mailbox > 0)
      snapshot.waiting_for.push_back("rank " + std::to_string(location_.rank));
  }

  Location location_;
  std::shared_ptr<Caller> caller_ = std::make_shared<Caller>();
};

/// For the caller of a remote call with no result: takes over `reply`, and returns a reply that
/// ignores the payload.
inline Reply<Payload> awaiting_receipt(Reply<void>& reply) {
  return converting<Payload>(reply, [](const Payload&) { return std::monostate(); });
}
/// For the handler of such a call: takes over `reply`, and returns a reply that answers with an
/// empty payload.
inline Reply<void> giving_receipt(Reply<Payload>& reply) {
  return converting<void>(reply, [](std::monostate) { return Payload(); });
}

}  // namespace troupe::detail
