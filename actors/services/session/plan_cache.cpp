#include "actors/services/session/plan_cache.hpp"

#include <algorithm>

namespace troupe::detail {

PlanCache::Lease PlanCache::find(const PlanRequest& request) {
  for (const std::shared_ptr<Entry>& entry : entries_) {
    if (!std::ranges::equal(entry->fetches, request.fetches) ||
        !std::ranges::equal(entry->feeds, request.feeds) ||
        !std::ranges::equal(entry->feed_types, request.feed_values, {}, {}, &Tensor::type)) {
      continue;
    }
    entry->last_use = ++uses_;
    Lease lease{entry, nullptr};
    if (!entry->idle_frames.empty()) {
      lease.frame = std::move(entry->idle_frames.back());
      entry->idle_frames.pop_back();
    }
    return lease;
  }
  return {};
}

PlanCache::Lease PlanCache::acquire(const PlanRequest& request) {
  std::unique_lock lock(mutex_);
  Lease lease = find(request);
  lock.unlock();

  if (!lease.entry) {
    auto entry =
        std::make_shared<Entry>(Entry{.feeds = {request.feeds.begin(), request.feeds.end()},
                                      .fetches = {request.fetches.begin(), request.fetches.end()},
                                      .plan = compile(request, options_)});
    for (const Tensor& value : request.feed_values) entry->feed_types.push_back(value.type());
    lock.lock();
    lease = find(request);  // Another run may have compiled it meanwhile.
    if (!lease.entry) {
      lease.entry = entry;
      entry->last_use = ++uses_;
      if (entries_.size() < capacity_) {
        entries_.push_back(entry);
      } else {  // The swap leaves the evicted plan in `entry`, to be freed outside the lock.
        entry.swap(*std::ranges::min_element(entries_, {}, &Entry::last_use));
      }
    }
    lock.unlock();
    entry.reset();
    folds_.drop_unused();
  }
  if (!lease.frame)
    lease.frame = std::make_unique<Frame>(lease.entry->plan, owner_, semaphore_, device_);
  return lease;
}

void PlanCache::release(Lease lease) {
  const std::lock_guard lock(mutex_);
  lease.entry->idle_frames.push_back(std::move(lease.frame));
}

void PlanCache::drop_idle_frames() {
  std::vector<Lease> dropped;  // Declared first, so that it is freed outside the lock.
  const std::lock_guard lock(mutex_);
  for (const std::shared_ptr<Entry>& entry : entries_) {
    for (std::unique_ptr<Frame>& frame : std::exchange(entry->idle_frames, {}))
      dropped.push_back({entry, std::move(frame)});
  }
}

std::vector<PlanInfo> PlanCache::infos() {
  std::unique_lock lock(mutex_);
  const std::vector<std::shared_ptr<Entry>> kept = entries_;
  lock.unlock();
  std::vector<PlanInfo> plans;
  plans.reserve(kept.size());
  for (const std::shared_ptr<Entry>& entry : kept) plans.push_back({entry->plan.placed_ops()});
  return plans;
}

void PlanCache::clear() {
  std::unique_lock lock(mutex_);
  std::vector<std::shared_ptr<Entry>> dropped = std::exchange(entries_, {});
  lock.unlock();
  dropped.clear();
  folds_.drop_unused();
}

}  // namespace troupe::detail
