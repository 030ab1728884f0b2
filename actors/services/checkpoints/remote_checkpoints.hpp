#pragma once

#include <troupe/checkpoint_directory.hpp>

#include "actors/net/proxy.hpp"
#include "io/files/file.hpp"

// A job's checkpoints are on the disk of rank 0.
namespace troupe::detail {

Payload payload_of(const LatestCheckpoint& latest);
LatestCheckpoint latest_checkpoint_in(const Payload& payload);

/// Which rank's checkpoints go to each directory. Ranks that save to the same directory have the
/// same state, so only the lowest of them needs to. It is for the file thread.
class CheckpointSavers {
 public:
  /// Saves, unless a lower rank than `rank` has saved to `directory`. Returns whether it saved.
  bool save(FileSystem& files, int rank, const Path& directory, const Checkpoint& checkpoint,
            int keep);

 private:
  std::map<Path, int> lowest_ranks_;
};

/// Lets the other ranks use this one's disk.
void offer_checkpoints(ClusterActor& cluster);

/// A `CheckpointDirectory` of another rank than 0.
class RemoteCheckpoints final : public Proxy<> {
 public:
  RemoteCheckpoints(Place place, std::shared_ptr<ClusterActor> cluster, Path directory, int keep);

  void save(const Checkpoint& checkpoint, Reply<void>& reply);
  void load(Reply<LatestCheckpoint>& reply);

 private:
  Path directory_;
  int keep_;
  std::atomic<bool> is_saved_by_another_ = false;
};

}  // namespace troupe::detail
