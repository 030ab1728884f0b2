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
  DirectCall direct;  ///< If it has a kernel, calling that does all that `kernel` would.
  Binding binding;
  const Node* origin = nullptr;
  std::vector<const Node*> followers;  ///< The ops after the first.
  int further_results = 0;             ///< That many of the binding's last inputs are outputs.
  int lanes = 1;                       ///< How many threads may work on its pieces at once.
  int scratch = -1;  ///< The slot of its scratch memory, which has a share for each lane.
  int segment = -1;  ///< Of the plan's device, if the step is that and has no kernel.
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
  /// The names of its ops.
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
    /// A fetch or an update needs it after the steps are done.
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

  std::vector<std::shared_ptr<const GraphData>> graphs;  ///< Those that it points into.
  Ledger* ledger = nullptr;
  int slots = 0;  ///< The first are the feeds, in order.
  std::vector<Constant> constants;
  std::vector<VariableRead> variables;
  std::vector<Output> outputs;
  std::vector<Temporary> temporaries;
  std::int64_t arena_bytes = 0;
  std::vector<Step> steps;                   ///< Each comes after those it depends on.
  std::unique_ptr<const DevicePlan> device;  ///< Null if all runs on the host.
  std::vector<UpdateStep> updates;
  // Of all the updates together.
  std::int64_t commit_pieces = 0;
  int commit_lanes = 1;
  double commit_cost = 0;
  std::vector<Fetch> fetches;
  /// It takes a few microseconds at most, runs none of a user's code, uses no variable, and
  /// fetches no feed.
  bool is_trivial = false;

  /// In an order in which they can run. Ops that were fused into others are not among them.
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
  Ledger* ledger = nullptr;  ///< For the plan and its workspaces, which it must outlive.
  FoldCache* folds = nullptr;
  // For a plan whose ops run on a device where they can. These too must outlive it.
  Ledger* device_ledger = nullptr;
  ConstantCache* device_constants = nullptr;
  bool may_replay = true;
};

Plan compile(const PlanRequest& request, const PlanOptions& options);

}  // namespace troupe::detail
