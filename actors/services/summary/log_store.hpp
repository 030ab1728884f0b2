#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "actors/core/actor/weak_map.hpp"
#include "actors/net/cluster_actor.hpp"
#include "io/events/event_file.hpp"

namespace troupe::detail {

/// Writes a sink's encoded events to one log directory, on this rank or on another. It may be used
/// from any thread.
class LogStore : public std::enable_shared_from_this<LogStore> {
 public:
  struct Buffer {
    std::string records;
    std::vector<std::int64_t> ends;  // The offset in `records` at which each event ends.
  };
  using Batch = std::map<std::string, Buffer>;  // The key is the name of the run.

  /// The result of a write.
  struct Written {
    /// The result for a write in which all of `batch` was lost.
    static Written failure(const Batch& batch, std::exception_ptr error);

    std::exception_ptr error;
    std::int64_t lost_events = 0;
  };

  /// Opens `directory` on the disk of `rank`, which must be a rank of this job. The names of its
  /// files end in `suffix`.
  static std::shared_ptr<LogStore> open(const std::shared_ptr<Host>& host, const Path& directory,
                                        int rank, std::string suffix);
  virtual ~LogStore() = default;

  /// Calls `done` on any thread, with no lock held.
  virtual void write(Batch batch, std::function<void(Written)> done) = 0;
  /// Syncs everything written so far to the disk, so that it survives a power cut.
  virtual void sync(Reply<void>& reply) = 0;
  /// Tells the store that nothing more will be written. Safe to repeat.
  virtual void close() {}
};

/// The log directories on this rank's disk that any rank of the job writes to. All writers of a
/// directory share one store, because a run can have only one event file that is still growing.
class LogDirectories {
 public:
  std::shared_ptr<LogStore> store_for(const std::shared_ptr<Host>& host, const Path& directory);

 private:
  std::mutex mutex_;
  WeakMap<Path, LogStore> stores_;
};

/// Lets the other ranks write to this rank's disk, for as long as `cluster` serves them.
void offer_log_directories(ClusterActor& cluster);

}  // namespace troupe::detail
