#pragma once

#include <array>
#include <span>
#include <vector>

#include "actors/services/session/run.hpp"

namespace troupe::detail {

/// Runs trivial plans (see `BoundBlock::is_trivial`) on the calling thread, which is quicker than
/// admitting and scheduling them. It may be used from any thread.
///
/// A plan's first run goes the ordinary way, and leaves its frame here. Each of the runtime's
/// threads has its own small cache of such frames, so those threads do not contend for a lock. All
/// other threads share one more cache.
class InlineRunner {
 public:
  explicit InlineRunner(int threads) : caches_(threads + 1) {}

  /// Runs the request and answers `reply`, if the cache of `thread` has a frame for it. Otherwise
  /// returns false and leaves `reply` alone. `thread` is the value of `Scheduler::current_thread`.
  bool try_run(int thread, const Feeds& feeds, std::span<const Value> fetches, RunReply& reply);
  /// Offers the frame of a trivial run to the cache of `thread`, which may take it out of `lease`.
  /// A frame that makes way for it goes back to `plans`.
  void keep(int thread, PlanCache::Lease& lease, PlanCache& plans);
  /// Drops the frames that are not in use.
  void trim();
  /// Waits for the runs in progress, drops all frames, and accepts no more frames.
  void close();

 private:
  using Leases = std::array<PlanCache::Lease, 4>;  // The newest first.

  struct alignas(64) ThreadCache {
    BriefMutex mutex;
    Leases leases;
    bool is_closed = false;
  };

  template <class Match>
  static PlanCache::Lease* find(ThreadCache& cache, Match match);
  ThreadCache& cache_of(int thread) { return caches_[thread + 1]; }

  std::vector<ThreadCache> caches_;
};

}  // namespace troupe::detail
