#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "actors/net/cluster_actor.hpp"

namespace troupe::detail {

/// An order of collectives among all ranks: the Nth call on a channel meets the Nth call that each
/// other rank makes on the channel of the same name. A `Cluster` is a user's handle to one. Copies
/// may be used from any thread.
class Channel {
 public:
  Channel(std::shared_ptr<ClusterActor> cluster, std::string name)
      : cluster_(std::move(cluster)), name_(std::move(name)) {}

  /// A new channel that no user can name, or nothing if there are no other ranks. Ranks that ask
  /// for the same kinds in the same order get matching channels.
  static std::optional<Channel> next(const Host& host, const std::string& kind);

  ClusterActor& cluster() const { return *cluster_; }
  const std::string& name() const { return name_; }
  int rank() const { return cluster_->rank(); }
  int size() const { return cluster_->size(); }
  /// Another channel, whose calls need no order with this one's.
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

/// Takes `reply` away, and returns one for an answer that carries a single tensor.
Reply<Payload> awaiting_tensor(Reply<Tensor>& reply);

}  // namespace troupe::detail
