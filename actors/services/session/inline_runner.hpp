#pragma once

#include <array>
#include <span>
#include <vector>

#include "actors/services/session/run.hpp"

namespace troupe::detail {

/// Runs trivial plans on the calling thread, which is quicker than admitting and scheduling them.
/// Each of the runtime's threads has a few frames of its own, so their runs share no lock. Other
/// threads share one more set. It may be used from any thread.
class InlineRunner {
 public:
  explicit InlineRunner(int threads) : caches_(threads + 1) {}

  /// Answers `reply`, if `thread` has a frame for the request. It is as from `current_thread`.
  bool try_run(int thread, const Feeds& feeds, std::span<const Value> fetches, RunReply& reply);
  /// Keeps the frame of a trivial plan for `thread`. Returns the lease that must make way, which
  /// may be empty.
  PlanCache::Lease keep(int thread, PlanCache::Lease lease);
  /// Drops the frames that are not in use.
  void trim();
  /// Waits for the runs in progress, drops all frames, and takes no more.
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
