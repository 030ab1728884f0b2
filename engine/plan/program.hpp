#pragma once

#include <vector>

#include "engine/ops/builtin.hpp"
#include "engine/plan/plan.hpp"

// The stages of `compile`, and the form in which they pass a graph to each other.
namespace troupe::detail {

/// A slot's bytes, seen with some shape.
struct Use {
  int slot = -1;
  TensorType type;
};

/// What fills one slot.
struct Definition {
  Node::Kind kind = Node::Kind::op;  ///< A feed is an `input`, whichever node it feeds.
  const Node* origin = nullptr;
  TensorType type;
  Tensor constant;
  std::vector<TensorType> operand_types;  ///< Of all the op's own operands, read or not.
  std::vector<Use> reads;
  Fusion fusion;
  std::shared_ptr<const Builtin> packer;  ///< Takes the place of the origin's op.
  bool is_packed = false;                 ///< Its second read is a packer's result.
  bool is_on_device = false;
  bool live = false;  ///< The fetches need it.

  const Op& op() const { return packer ? *packer : *origin->op; }
  /// Null for a user's op, and for what is no op.
  const Builtin* builtin() const {
    return kind == Node::Kind::op ? dynamic_cast<const Builtin*>(&op()) : nullptr;
  }
  /// Gives `use(setup)`.
  template <class UseSetup>
  auto with_setup(const PlanOptions& options, UseSetup use) const {
    const KernelContext context{options.isa, fusion, is_packed, options.optimize, is_on_device};
    return use(KernelSetup{Operands(operand_types), type, options.threads_per_op, &context});
  }
  /// The kernels of a built-in op on a device. There are none if it cannot run there. The result
  /// outlives its setup, so no more can be added to it.
  Lowering lower(const PlanOptions& options) const {
    return with_setup(options, [&](const KernelSetup& setup) {
      Lowering lowering(setup);
      builtin()->lower(setup, lowering);
      return lowering;
    });
  }
};

/// Definitions by slot. Each reads only earlier ones.
struct Program {
  std::vector<Definition> definitions;
  std::vector<Use> fetches;
  std::vector<std::shared_ptr<const GraphData>> graphs;  ///< Of the definitions' origins.
};

/// Gives every needed node its known shape. Routines become their ops, and views become uses of
/// their operand's slot. With `options.optimize`, it also folds constants, packs weights
/// and merges duplicates.
Program specialize(const PlanRequest& request, const PlanOptions& options);

/// Folds biases, scales, residuals, activations and their gradients into the ops that can do them
/// on the way.
void fuse(Program& program);

/// Ops that go through their rows together, a chunk at a time, so that each finds its operands in
/// cache and no thread waits between them. All their tensors divide into the same `units`.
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
  Index weight_bytes = 0;  ///< Of the operands that each chunk reads whole.
};

/// The live ops, each after all that it depends on.
struct StepOrder {
  struct Entry {
    int slot;
    int group;  ///< Negative for an op on its own.
  };

  std::vector<Entry> entries;
  std::vector<RowGroup> groups;
};

StepOrder schedule(const Program& program, const PlanOptions& options);

/// Whether a member needs just its share of that read.
bool is_split(const Definition& definition, const RowSplit& split, std::size_t read);

Step prepare_group(const Program& program, const RowGroup& group, const PlanOptions& options);

/// The kernel and the binding of the op in `slot`.
Step prepare_step(const Definition& definition, int slot, const PlanOptions& options);

/// Adds the steps of a plan for a device: the ops that stay on the host, and the segments.
void place(Plan& plan, const Program& program, const PlanOptions& options);

/// Places every scratch area, and every result that is not an output, in the arena.
void lay_out_memory(Plan& plan, bool reuse);

}  // namespace troupe::detail
