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

/// Where a sink's encoded events go: one directory, on this rank or another. It is for any thread.
class LogStore : public std::enable_shared_from_this<LogStore> {
 public:
  struct Buffer {
    std::string records;
    std::vector<std::int64_t> ends;  // Of each event in `records`.
  };
  using Batch = std::map<std::string, Buffer>;  // By run.

  struct Written {
    /// None of `batch` was written.
    static Written failure(const Batch& batch, std::exception_ptr error);

    std::exception_ptr error;
    std::int64_t lost_events = 0;
  };

  /// On the disk of `rank`, which must be one of the job's.
  static std::shared_ptr<LogStore> open(const std::shared_ptr<Host>& host, const Path& directory,
                                        int rank);
  virtual ~LogStore() = default;

  /// Calls `done` on any thread, with no lock held.
  virtual void write(Batch batch, std::function<void(Written)> done) = 0;
  /// Makes all that has been written outlast a power cut.
  virtual void sync(Reply<void>& reply) = 0;
  /// Nothing more will be written. Safe to repeat.
  virtual void close() {}
};

/// The directories on this rank that any rank of the job writes to. Each has one store, since a run
/// can have only one live file.
class LogDirectories {
 public:
  std::shared_ptr<LogStore> store_for(const std::shared_ptr<Host>& host, const Path& directory);

 private:
  std::mutex mutex_;
  WeakMap<Path, LogStore> stores_;
};

/// Lets the other ranks write to this one's disk, for as long as `cluster` serves them.
void offer_log_directories(ClusterActor& cluster);

}  // namespace troupe::detail
