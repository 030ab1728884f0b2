#pragma once

#include <vector>

#include "engine/ops/builtin.hpp"
#include "engine/plan/plan.hpp"

// The passes of `compile`, and `Program`, which is the form in which they hand a graph to each
// other. The order is `specialize`, `fuse`, `schedule` (or `place`, for a GPU) and
// `lay_out_memory`.
namespace troupe::detail {

/// A reference to a slot. Its shape may differ from the slot's own, which is how a reshape costs
/// nothing.
struct Use {
  int slot = -1;
  TensorType type;
};

/// How one slot gets its contents: from a feed, a constant, a variable or an op.
struct Definition {
  Node::Kind kind = Node::Kind::op;  ///< Any node that is fed counts as an `input`.
  const Node* origin = nullptr;
  TensorType type;
  Tensor constant;
  /// The types of the op's own operands, including those that supply only a shape.
  std::vector<TensorType> operand_types;
  /// The operands that the kernel reads, followed by those of the fused ops.
  std::vector<Use> reads;
  Fusion fusion;
  /// If it is set, this op runs instead of the op of `origin`.
  std::shared_ptr<const Builtin> packer;
  bool is_packed = false;  ///< Whether `reads[1]` is the result of a packer.
  bool is_on_device = false;
  bool live = false;  ///< Whether a fetch depends on this slot.

  const Op& op() const { return packer ? *packer : *origin->op; }
  /// Null for a user's op, and for a definition that is not an op.
  const Builtin* builtin() const {
    return kind == Node::Kind::op ? dynamic_cast<const Builtin*>(&op()) : nullptr;
  }
  /// Calls `use` with this op's `KernelSetup`, and returns the result.
  template <class UseSetup>
  auto with_setup(const PlanOptions& options, UseSetup use) const {
    const KernelContext context{options.isa, fusion, is_packed, options.optimize, is_on_device};
    return use(KernelSetup{Operands(operand_types), type, options.threads_per_op, &context});
  }
  /// The GPU kernels of a built-in op. There are none if the op cannot run on a GPU. Add nothing to
  /// the result, since the `KernelSetup` that it points to is gone.
  Lowering lower(const PlanOptions& options) const {
    return with_setup(options, [&](const KernelSetup& setup) {
      Lowering lowering(setup);
      builtin()->lower(setup, lowering);
      return lowering;
    });
  }
};

/// The definitions are indexed by slot, and each reads only earlier slots.
struct Program {
  std::vector<Definition> definitions;
  std::vector<Use> fetches;
  /// Keeps the definitions' nodes alive.
  std::vector<std::shared_ptr<const GraphData>> graphs;
};

/// Builds the program for the feeds' shapes, in which every dimension is known. Routines are
/// replaced by their ops, and a view becomes a use of its operand's slot. With `options.optimize`,
/// it also folds constants, packs weights and merges duplicate ops.
Program specialize(const PlanRequest& request, const PlanOptions& options);

/// Fuses biases, scales, residuals, activations and the gradients of activations into the ops
/// before them, where those ops' kernels can apply them to their results.
void fuse(Program& program);

/// Ops that run as one step. The step takes a chunk of rows through all the ops before it starts
/// the next chunk, so intermediate results stay in cache, and threads do not wait for each other
/// between ops.
///
/// Members may have different numbers of rows, so chunks are measured in units. Every member's rows
/// divide evenly into `units` parts: with members of 64 and 96 rows, `units` is 32.
struct RowGroup {
  struct Member {
    int slot;
    RowSplit split;
    bool is_read_outside = false;
  };

  std::vector<Member> members;
  Index units = 0;
  Index least_chunk = 1;  ///< In units.
  double cost = 0;
  Index weight_bytes = 0;  ///< The size of the operands that every chunk reads whole.
};

/// The live ops in an order in which they can run. A group has one entry, for its first member.
struct StepOrder {
  struct Entry {
    int slot;
    int group;  ///< Negative for an op on its own.
  };

  std::vector<Entry> entries;
  std::vector<RowGroup> groups;
};

StepOrder schedule(const Program& program, const PlanOptions& options);

/// Whether a chunk of a group's member needs only its own rows of `definition.reads[read]`, and not
/// the whole of that operand.
bool is_split(const Definition& definition, const RowSplit& split, std::size_t read);

/// The one step that computes all members of `group`.
Step prepare_group(const Program& program, const RowGroup& group, const PlanOptions& options);

/// The kernel and the binding of the op in `slot`.
Step prepare_step(const Definition& definition, int slot, const PlanOptions& options);

/// Adds the steps of a plan that uses a GPU: one for each op that stays on the host, and one for
/// each segment of ops on the GPU.
void place(Plan& plan, const Program& program, const PlanOptions& options);

/// Gives an offset in the arena to every scratch area, and to every result that is not an output.
/// With `reuse`, those that are never needed at the same time share memory.
void lay_out_memory(Plan& plan, bool reuse);

}  // namespace troupe::detail
