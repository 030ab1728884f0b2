#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "actors/net/cluster_actor.hpp"

namespace troupe::detail {

/// A named sequence of collectives, which does the job of an MPI communicator. The Nth call on a
/// channel is matched with the Nth call that each other rank makes on the channel of the same name.
/// A `Cluster` is a user's handle to one. Copies may be used from any thread.
class Channel {
 public:
  Channel(std::shared_ptr<ClusterActor> cluster, std::string name)
      : cluster_(std::move(cluster)), name_(std::move(name)) {}

  /// A new channel for the library's own use, or nothing if there are no other ranks. Its name is
  /// `kind` and a counter, so ranks that make their channels of one kind in the same order get
  /// matching ones.
  static std::optional<Channel> next(const Host& host, const std::string& kind);

  ClusterActor& cluster() const { return *cluster_; }
  const std::string& name() const { return name_; }
  int rank() const { return cluster_->rank(); }
  int size() const { return cluster_->size(); }
  /// A channel named after this one, whose calls are matched independently of this one's.
  Channel nested(std::string_view name) const;

  /// Begins this rank's part of `call`, which goes on this channel.
  void start(Collective call, Reply<Payload> reply) const;

  Task<Tensor> all_reduce(Tensor value, ReduceOp reduction) const;
  /// Gives every rank the payload of rank 0.
  Task<Payload> broadcast(Payload payload) const;
  Task<> barrier() const;

 private:
  std::shared_ptr<ClusterActor> cluster_;
  std::string name_;
};

/// Takes over `reply`, and returns a reply that passes on the first tensor of a payload.
Reply<Payload> awaiting_tensor(Reply<Tensor>& reply);

}  // namespace troupe::detail
