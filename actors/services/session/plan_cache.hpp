#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include <troupe/session.hpp>

#include "actors/core/scheduler/brief_mutex.hpp"
#include "actors/services/session/frame.hpp"

namespace troupe::detail {

/// A session's compiled plans, each with its idle frames. When the cache is full, the least
/// recently used plan is evicted. It may be used from any thread.
class PlanCache {
 public:
  struct Entry {
    std::vector<const Node*> feeds;
    std::vector<TensorType> feed_types;
    std::vector<const Node*> fetches;
    Plan plan;
    // The cache's lock guards these two.
    std::vector<std::unique_ptr<Frame>> idle_frames;
    std::uint64_t last_use = 0;
  };

  /// A frame that is lent to one run. The lease keeps the plan alive, even if the cache evicts it.
  struct Lease {
    std::shared_ptr<Entry> entry;
    std::unique_ptr<Frame> frame;
  };

  PlanCache(std::size_t capacity, const PlanOptions& options, const Actor& owner,
            OpSemaphore* semaphore, DeviceActor* device)
      : capacity_(capacity),
        options_(options),
        owner_(owner),
        semaphore_(semaphore),
        device_(device) {
    options_.folds = &folds_;
    options_.device_constants = &device_constants_;
  }

  /// Returns a frame for `request`. If the plan is not cached, it is compiled first, outside the
  /// lock.
  Lease acquire(const PlanRequest& request);
  void release(Lease lease);
  void drop_idle_frames();
  void clear();
  std::vector<PlanInfo> infos();

 private:
  /// Call this with the lock held. The lease has no entry if the plan is not cached, and no frame
  /// if none is idle.
  Lease find(const PlanRequest& request);

  std::size_t capacity_;
  FoldCache folds_;
  ConstantCache device_constants_;
  PlanOptions options_;
  const Actor& owner_;
  OpSemaphore* semaphore_;
  DeviceActor* device_;
  BriefMutex mutex_;
  std::vector<std::shared_ptr<Entry>> entries_;
  std::uint64_t uses_ = 0;
};

}  // namespace troupe::detail
