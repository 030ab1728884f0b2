#pragma once

#include "actors/net/cluster_actor.hpp"

namespace troupe::detail {

/// The cluster of `host` if it has other ranks, and else null.
std::shared_ptr<ClusterActor> cluster_of_several(const Host& host);

/// Where something that the whole job shares is, as seen from this rank.
struct Location {
  /// `kind` and `name` identify it. With no `rank`, it is this rank's own. Throws if the job has no
  /// such rank.
  static Location of(const Parent& parent, std::optional<int> rank, std::string_view kind,
                     std::string_view name);

  bool is_remote() const { return cluster && rank != cluster->rank(); }
  /// Lets the other ranks call `handler`. `handle` is what its handles share. Throws if another of
  /// the same name still has some.
  void offer(const std::shared_ptr<Endpoint>& handle, CallHandler handler) const;

  std::shared_ptr<ClusterActor> cluster{};  ///< Null if no other rank is concerned.
  int rank = 0;
  std::string name{};
};

/// Stands in this rank's tree for a server of another rank. Stopping withdraws its calls, and
/// refuses later ones.
template <class Base = Service>
class Proxy : public Base {
 public:
  Proxy(Place place, const char* kind, Location location)
      : Base(std::move(place), kind, Role::server), location_(std::move(location)) {}

  void call(Payload payload, Reply<Payload> reply, Clock::Time deadline = Clock::Time::max()) {
    send(*location_.cluster, Call{location_.rank, location_.name, std::move(payload), caller_,
                                  std::move(reply), deadline});
  }

  void withdraw(RequestId id) final { send(*location_.cluster, ClusterActor::Recall{caller_, id}); }
  void stop(Reply<void> reply) final {
    send(*location_.cluster, ClusterActor::Recall{caller_, std::nullopt});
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

/// Takes `reply` away, and returns one for an answer that carries nothing.
inline Reply<Payload> awaiting_receipt(Reply<void>& reply) {
  return converting<Payload>(reply, [](const Payload&) { return std::monostate(); });
}
inline Reply<void> giving_receipt(Reply<Payload>& reply) {
  return converting<void>(reply, [](std::monostate) { return Payload(); });
}

}  // namespace troupe::detail
