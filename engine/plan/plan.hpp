#pragma once

#include <span>
#include <vector>

#include "engine/device/device_plan.hpp"
#include "engine/graph/node.hpp"
#include "engine/ops/builtin.hpp"
#include "engine/ops/update.hpp"
#include "engine/plan/fold_cache.hpp"
#include "kernels/cpu/cpu.hpp"

namespace troupe::detail {

/// One op of a plan, or several that are computed together.
struct Step {
  Kernel kernel;
  /// If `direct.kernel` is set, an executor may call it instead of `kernel`.
  DirectCall direct;
  Binding binding;
  const Node* origin = nullptr;
  std::vector<const Node*> followers;  ///< The step's other ops, after `origin`.
  /// A step with several results binds this many of them as its last inputs.
  int further_results = 0;
  int lanes = 1;  ///< How many threads may work on its pieces at once.
  /// The slot of the step's scratch memory, with a part for each lane, or -1.
  int scratch = -1;
  /// If it is not -1, the step has no kernel, and runs this segment of `Plan::device`.
  int segment = -1;
  /// How many steps must end before this one starts, and the steps that wait for this one.
  int dependencies = 0;
  std::vector<int> successors;

  std::int64_t lane_scratch_bytes() const { return kernels::round_up(kernel.scratch_bytes, 64); }
  std::span<const int> reads() const {
    return std::span(binding.inputs).first(binding.inputs.size() - further_results);
  }
  /// Calls `visit(slot, type)` for each result.
  template <class Visit>
  void for_each_result(Visit visit) const {
    visit(binding.output, binding.output_type);
    for (std::size_t i = reads().size(); i < binding.inputs.size(); ++i)
      visit(binding.inputs[i], binding.input_types[i]);
  }
  /// The names of the step's ops, joined by " + ".
  std::string name() const;
};

struct UpdateStep {
  UpdateKernel kernel;
  const Node* origin = nullptr;
  std::vector<int> inputs;

  const std::vector<const Node*>& targets() const {
    return static_cast<const Update&>(*origin->op).targets();
  }
};

/// What to do for one set of feeds, feed shapes and fetches. It is immutable, and is shared by all
/// runs of that kind.
///
/// Every tensor of a run has a slot: its place in the run's table of addresses.
struct Plan {
  struct Constant {
    int slot;
    Tensor value;
  };
  struct VariableRead {
    int slot;
    const Node* node;
    /// Whether a fetch or an update needs the variable after the steps have ended.
    bool outlives_steps;
    bool on_host = true;
    bool on_device = false;
  };
  struct Output {
    int slot;
    TensorType type;
    Origin origin;
  };
  struct Temporary {
    int slot;
    std::int64_t offset;  ///< In the run's arena.
  };
  struct Fetch {
    int slot;  ///< Negative for an update, which yields the store's version.
    Shape shape;
  };

  std::vector<std::shared_ptr<const GraphData>> graphs;  ///< Keeps the steps' nodes alive.
  Ledger* ledger = nullptr;
  int slots = 0;  ///< How many slots there are. The feeds come first, in order.
  std::vector<Constant> constants;
  std::vector<VariableRead> variables;
  std::vector<Output> outputs;
  std::vector<Temporary> temporaries;
  std::int64_t arena_bytes = 0;
  std::vector<Step> steps;                   ///< Each comes after the steps that it depends on.
  std::unique_ptr<const DevicePlan> device;  ///< Null if every op runs on the host.
  std::vector<UpdateStep> updates;
  // Totals for the commit, which applies all the updates.
  std::int64_t commit_pieces = 0;
  int commit_lanes = 1;
  double commit_cost = 0;
  std::vector<Fetch> fetches;
  /// Whether the plan is cheap and safe enough to run on the caller's thread: it takes a few
  /// microseconds at most, runs no code of a user's, uses no variable, and fetches no feed.
  bool is_trivial = false;

  /// The plan's ops, in an order in which they can run. Ops that were fused into others are left
  /// out.
  std::vector<PlacedOp> placed_ops() const;
};

struct PlanRequest {
  std::span<const Node* const> feeds;
  std::span<const Tensor> feed_values;  ///< Only their types are used.
  std::span<const Node* const> fetches;
};

struct PlanOptions {
  kernels::Isa isa = kernels::Isa::baseline;
  int threads_per_op = 1;
  /// As `SessionOptions::optimize`.
  bool optimize = true;
  /// Is charged for the memory of the plan and its workspaces, and must outlive them.
  Ledger* ledger = nullptr;
  FoldCache* folds = nullptr;
  // With a `device_ledger`, ops run on that ledger's GPU where they can. The ledger and the cache
  // must outlive the plan.
  Ledger* device_ledger = nullptr;
  ConstantCache* device_constants = nullptr;
  bool may_replay = true;
};

Plan compile(const PlanRequest& request, const PlanOptions& options);

}  // namespace troupe::detail
