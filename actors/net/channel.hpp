#pragma once

#include <troupe/cluster.hpp>

#include "actors/net/cluster_actor.hpp"

namespace troupe::detail {

struct ClusterAccess {
  /// Joins the ranks that `transport` reaches. The runtime must not have joined yet.
  static Cluster join(const Runtime& runtime, std::unique_ptr<Transport> transport,
                      const ClusterOptions& options);
  /// If there are other ranks, a channel for the next thing of that kind. No user can name it.
  static std::optional<Cluster> next_channel(const Host& host, const std::string& kind);

  static ClusterActor& actor(const Cluster& cluster) {
    return static_cast<ClusterActor&>(*cluster.actor_);
  }
  static const std::string& channel(const Cluster& cluster) { return cluster.channel_; }
  /// `rows` is as in a `Collective`.
  static void start_sum(const Cluster& cluster, Tensor value, std::string purpose,
                        std::optional<std::int64_t> rows, Reply<Tensor> reply) noexcept;
};

/// Gives every rank the payload of rank 0.
Task<Payload> from_first_rank(Cluster cluster, Payload payload);

}  // namespace troupe::detail
