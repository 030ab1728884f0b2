#pragma once

#include <array>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include <troupe/session.hpp>

#include "actors/core/scheduler/brief_mutex.hpp"
#include "actors/services/executor/frame.hpp"
#include "engine/plan/compiler.hpp"
#include "engine/plan/fold_cache.hpp"

namespace troupe::detail {

/// What a session lends to its runs: compiled plans, each with its idle frames, and one pool of
/// working memory for all of them. When there are too many plans, the least recently used is
/// evicted. It may be used from any thread.
///
/// A frame stays bound to the shapes of its last run. A run takes an idle frame of its own shapes
/// if there is one, and otherwise binds another. A plan that keeps returning to a few shapes gets a
/// frame for each.
class PlanCache {
  static constexpr std::size_t most_kept_shapes = 4;

  struct IdleFrame {
    std::size_t shapes;
    std::unique_ptr<Frame> frame;
  };

 public:
  struct Entry {
    /// Whether it has taken its weights out of the graph, so that no other copy may be left.
    bool has_only_copy() const { return graph && graph->gives_up_constants(); }

    std::shared_ptr<const GraphData> graph;  ///< Keeps the nodes alive.
    std::vector<const Node*> feeds;
    std::vector<const Node*> fetches;
    /// Only the run that has set `is_compiling` may use it.
    std::optional<Compiler> compiler{};
    // The cache's lock guards the rest.
    std::optional<Plan> plan{};
    bool is_compiling = false;
    RunQueue parked{};                     ///< The runs that came while another was compiling.
    std::vector<IdleFrame> idle_frames{};  ///< The least recently used is first.
    std::array<std::size_t, most_kept_shapes> unbound_shapes{};  ///< The latest that lost a frame.
    std::uint64_t last_use = 0;
  };

  /// What is lent to one run. The lease keeps the plan alive, even if the cache evicts it.
  struct Lease {
    std::shared_ptr<Entry> entry;
    std::unique_ptr<WorkingMemory> memory;
    std::unique_ptr<Frame> frame;
    std::size_t shapes = 0;  ///< A hash of the feeds' shapes.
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

  /// Fills `lease` for a run of `request` on `feeds`, and returns true. If the plan is not ready,
  /// it compiles for one turn at most, and may return false. `run` has then been submitted to the
  /// scheduler, or will be, and must call this again with the same lease.
  bool acquire(const PlanRequest& request, std::span<const Tensor> feeds, Runnable& run,
               Lease& lease);
  /// Takes back whatever `lease` has.
  void release(Lease lease);
  /// Empty memory, for a frame that is kept outside the cache.
  std::unique_ptr<WorkingMemory> new_memory() const;
  /// Frees the idle frames, the idle memory, and what is left of compiles that were given up.
  void trim();
  void clear();
  std::vector<PlanInfo> infos();
  /// It grows with each run.
  std::uint64_t uses();

 private:
  using Lock = std::unique_lock<BriefMutex>;

  // These are called with the lock held, and those that take it may release it for a while.
  std::shared_ptr<Entry> find(const PlanRequest& request) const;
  std::shared_ptr<Entry> add(const PlanRequest& request, Lock& lock);
  /// Returns whether the plan is finished.
  bool compile_for_a_turn(Entry& entry, Lock& lock);
  void evict(Lock& lock);
  static std::unique_ptr<Frame> take_frame(Entry& entry, std::size_t shapes);

  std::size_t capacity_;
  FoldCache folds_;
  ConstantCache device_constants_;
  PlanOptions options_;
  const Actor& owner_;
  OpSemaphore* semaphore_;
  DeviceActor* device_;
  BriefMutex mutex_;
  std::vector<std::shared_ptr<Entry>> entries_;
  std::vector<std::unique_ptr<WorkingMemory>> idle_memory_;
  std::uint64_t uses_ = 0;
};

}  // namespace troupe::detail
