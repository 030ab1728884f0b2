#pragma once

#include <troupe/checkpoint_directory.hpp>

#include "actors/net/proxy.hpp"
#include "io/files/file.hpp"

// A job's checkpoints are on the disk of rank 0. The other ranks save and load them by remote
// calls.
namespace troupe::detail {

/// Encodes a checkpoint for sending to another rank. `latest_checkpoint_in` decodes it.
Payload payload_of(const LatestCheckpoint& latest);
LatestCheckpoint latest_checkpoint_in(const Payload& payload);

/// Decides which rank's checkpoints are written to each directory. Ranks that save to the same
/// directory have the same state, so only the lowest of them needs to save. Only the file thread
/// may use this class.
class CheckpointSavers {
 public:
  /// Saves, unless a lower rank than `rank` has saved to `directory`. Returns whether it saved.
  bool save(FileSystem& files, int rank, const Path& directory, const Checkpoint& checkpoint,
            int keep);

 private:
  std::map<Path, int> lowest_ranks_;
};

/// Lets the other ranks save and load checkpoints on this rank's disk.
void offer_checkpoints(ClusterActor& cluster);

/// The actor behind a `CheckpointDirectory` on any rank but 0. It forwards each call to rank 0.
class RemoteCheckpoints final : public Proxy<> {
 public:
  RemoteCheckpoints(Place place, std::shared_ptr<ClusterActor> cluster, Path directory, int keep);

  void save(const Checkpoint& checkpoint, Reply<void>& reply);
  void load(Reply<LatestCheckpoint>& reply);

 private:
  Path directory_;
  int keep_;
  // Set once rank 0 has answered that a lower rank saves here. Later checkpoints are not even sent.
  std::atomic<bool> is_saved_by_another_ = false;
};

}  // namespace troupe::detail
