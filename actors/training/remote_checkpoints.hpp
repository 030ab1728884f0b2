#pragma once

#include <troupe/checkpoint_directory.hpp>

#include "actors/cluster/proxy.hpp"
#include "io/files/file.hpp"

// A job's checkpoints are on the disk of rank 0.
namespace troupe::detail {

Cargo cargo_of(const LatestCheckpoint& latest);
LatestCheckpoint latest_checkpoint_in(const Cargo& cargo);

/// Lets the other ranks load from this one's disk.
void offer_checkpoints(ClusterActor& cluster);

/// A `CheckpointDirectory` of another rank than 0.
class RemoteCheckpoints final : public Proxy<> {
 public:
  RemoteCheckpoints(Place place, std::shared_ptr<ClusterActor> cluster, Path directory);

  void load(Reply<LatestCheckpoint>& reply);

 private:
  Path directory_;
};

}  // namespace troupe::detail
