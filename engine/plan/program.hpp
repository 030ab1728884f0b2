#pragma once

#include <memory_resource>
#include <span>
#include <vector>

#include "engine/plan/bound_block.hpp"

// The passes of `bind`, and `Program`, which is the form in which they hand a block to each other.
// The order is `specialize`, `fuse`, `schedule` (or `place`, for a GPU) and `lay_out_memory`. All
// that they make on the CPU is in the program's `memory`.
namespace troupe::detail {

/// A reference to a slot. Its shape may differ from the slot's own, which is how a reshape costs
/// nothing.
struct Use {
  int slot = -1;
  const TensorType* type = nullptr;
};

/// How one slot gets its contents, for known shapes.
struct Definition {
  /// Whatever exists before the steps start, other than a constant or a variable, is an `input`.
  Node::Kind kind = Node::Kind::input;
  const Instruction* instruction = nullptr;
  const Op* op = nullptr;
  const Builtin* builtin = nullptr;  ///< Null for a user's op, and for what is not an op.
  const TensorType* type = nullptr;  ///< For a `TupleOp`, the first of its results' types.
  /// The types of the op's own operands, including those that supply only a shape.
  std::span<const TensorType> operand_types;
  std::span<const Index* const> sizes;
  /// The operands that the kernel reads, followed by those of the fused ops. An op that allows
  /// fusion has room for those after the end.
  std::span<Use> reads;
  std::span<bool> is_used;  ///< For each result of a `TupleOp`, which are the next slots.
  Fusion fusion;
  bool is_on_device = false;
  int readers = 0;  ///< How many operands and exports use the slot.
  bool live = false;

  const Node* origin() const { return instruction->origin; }
  int results() const { return static_cast<int>(is_used.size()); }
};

struct Program {
  const PlanOptions& options;
  BindMemory& memory;
  /// Indexed by slot. Each reads only earlier slots.
  std::span<Definition> definitions;
  /// What goes to registers with its elements.
  std::pmr::vector<Use> exports;
  bool streams_constants = false;  ///< As in `KernelContext`.

  /// Calls `use` with the op's `KernelSetup`, and returns the result.
  template <class UseSetup>
  auto with_setup(const Definition& definition, int threads, UseSetup use) const {
    const KernelContext context{options.isa,
                                &memory,
                                definition.fusion,
                                definition.instruction->packer,
                                options.optimize,
                                definition.is_on_device,
                                {definition.type, definition.is_used.size()},
                                definition.is_used,
                                streams_constants};
    return use(KernelSetup{Operands(definition.operand_types, definition.sizes), *definition.type,
                           threads, &context});
  }
};

/// Finds the type of every slot from those in `registers`, and computes the early instructions. A
/// view becomes a use of its operand's slot. It fills in all of `bound` but its steps and memory.
Program specialize(const Plan& plan, const Block& block, std::span<const Register> registers,
                   BindMemory& memory, BoundBlock& bound);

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
  static constexpr std::size_t most_members = 32;

  struct Member {
    int slot = -1;
    RowSplit split{};
    bool is_read_outside = false;
  };

  std::span<Member> members{};  ///< There is room for `most_members`.
  Index units = 0;
  Index least_chunk = 1;  ///< In units.
  double cost = 0;
  Index weight_bytes = 0;  ///< The size of the operands that every chunk reads whole.
};

/// Adds a step for each live op, or group of ops, in an order in which they can run.
void schedule(const Program& program, BoundBlock& bound);

/// Whether a chunk of a group's member needs only its own rows of `definition.reads[read]`, and not
/// the whole of that operand.
bool is_split(const Definition& definition, const RowSplit& split, std::size_t read);

/// The one step that computes all members of `group`.
Step prepare_group(const Program& program, const RowGroup& group);

/// The step of the op in `slot`.
Step prepare_step(const Program& program, int slot);

/// Adds the steps of a block that uses a GPU: one for each op that stays on the host, and one for
/// each segment of ops on the GPU.
void place(const Program& program, BoundBlock& bound);

/// Gives an offset in the arena to every scratch area, and to every result that is not an output.
/// With `PlanOptions::optimize`, those that are never needed at the same time share memory.
void lay_out_memory(const Program& program, BoundBlock& bound);

}  // namespace troupe::detail
