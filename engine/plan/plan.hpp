#pragma once

#include <span>
#include <vector>

#include "engine/graph/node.hpp"
#include "engine/ops/control.hpp"
#include "engine/ops/update.hpp"
#include "kernels/cpu/cpu.hpp"

// A plan is what compiling gives: how to compute some fetches from some feeds, of any shapes.
//
// Most plans are a single block, which is a set of ops whose shapes all follow from those of the
// feeds. A block ends where a shape depends on computed elements, and at a branch or a loop. Values
// pass from one block to another in registers.
namespace troupe::detail {

class ConstantCache;
class FoldCache;

struct PlanRequest {
  std::span<const Node* const> feeds;
  std::span<const Node* const> fetches;
};

struct PlanOptions {
  kernels::Isa isa = kernels::Isa::baseline;
  int threads_per_op = 1;
  /// Whether there is only one thread, so that no two steps could compute at once anyway.
  bool has_one_thread = false;
  /// As `SessionOptions::optimize`.
  bool optimize = true;
  /// Is charged for the memory of the plan and its runs, and must outlive them.
  Ledger* ledger = nullptr;
  FoldCache* folds = nullptr;
  // With a `device_ledger`, ops run on that ledger's GPU where they can. The ledger and the cache
  // must outlive the plan.
  Ledger* device_ledger = nullptr;
  ConstantCache* device_constants = nullptr;
  bool may_replay = true;
  /// Whether the registers hold tensors in the GPU's memory, and not in the host's. Only ops on the
  /// GPU may then read or write a register, and the plan has no constants and no variables.
  bool registers_on_device = false;
};

/// How one value of a block is found. Its position in the block is its slot.
struct Instruction {
  /// An `input` and a `variable` come from a register. The results of a `TupleOp` directly follow
  /// it.
  Node::Kind kind = Node::Kind::op;
  const Node* origin = nullptr;  ///< What errors name.
  const Op* op = nullptr;
  const Builtin* builtin = nullptr;  ///< `op`, unless that is a user's or an update.
  TensorType type{};                 ///< It may have open dimensions.
  std::vector<Dim> open_dims{};      ///< Their symbols, with which errors name the feeds.
  /// The slots of the op's operands, which supply its types and sizes.
  std::vector<int> operands{};
  /// The slots that its kernel reads. A packed operand is the packer's result here.
  std::vector<int> reads{};
  const Builtin* packer = nullptr;
  int results = 0;  ///< For a `TupleOp`.
  Tensor constant{};
  /// The register that it comes from, or else the one that it goes to, or -1.
  int place = -1;
  /// Whether the block needs the elements. Otherwise it needs only the type.
  bool is_computed = false;
  /// Whether its elements go to the register, and not only its type.
  bool is_exported = false;
  /// Whether binding computes it. It is then small, and depends only on shapes and constants. An
  /// input is early if binding reads its elements.
  bool is_early = false;
  bool is_on_device = false;
};

struct Block {
  /// Each comes after those that it uses.
  std::vector<Instruction> instructions;
};

/// A block, or a branch or a loop.
struct Stage {
  int block = -1;
  const ControlOp* control = nullptr;
  const Node* origin = nullptr;
  int first_body = -1;  ///< The bodies of the op's sub-graphs are consecutive.
  // Registers. A result that nothing uses has -1.
  std::vector<int> operands{};
  std::vector<int> results{};
  std::vector<int> released{};  ///< No later stage needs these.
};

/// The stages of the whole plan, or of one sub-graph.
struct Body {
  std::vector<Stage> stages;
  // Registers. A result that nothing uses has -1, and so has an update.
  std::vector<int> parameters;
  std::vector<int> results;
  std::vector<int> locals;  ///< All that the body writes, its parameters included.
};

struct UpdateStep {
  UpdateKernel kernel;
  const Node* origin = nullptr;

  const std::vector<const Node*>& targets() const {
    return static_cast<const Update&>(*origin->op).targets();
  }
};

/// It is immutable, and is shared by all runs with its feeds and fetches.
struct Plan {
  /// A register whose type never changes.
  struct Fixed {
    int place;
    TensorType type;
    Tensor constant{};  ///< Null for a variable, and where only the type is used.
  };
  struct VariableRead {
    const Node* node;
    std::vector<int> places{};  ///< One for each shape in which it is used.
    bool on_host = false;
    bool on_device = false;
    bool is_fetched = false;
  };

  PlanOptions options;
  // These keep alive what the instructions point to.
  std::vector<std::shared_ptr<const GraphData>> graphs;
  std::vector<std::shared_ptr<const Builtin>> packers;
  std::unique_ptr<Symbols> symbols;

  std::vector<const Node*> feeds;
  std::vector<const Node*> fetches;
  int registers = 0;  ///< How many there are. The feeds come first, in order.
  std::vector<Fixed> fixed;
  std::vector<VariableRead> variables;
  std::vector<Block> blocks;
  /// The first takes the feeds, and gives the fetches.
  std::vector<Body> bodies;

  /// In the order of their instructions, which are in the first body's last stage.
  std::vector<UpdateStep> updates;
  // Totals for the commit, which applies all the updates.
  Index commit_pieces = 0;
  int commit_lanes = 1;
  double commit_cost = 0;

  /// The plan's ops, without those that only rearrange shapes.
  std::vector<PlacedOp> placed_ops() const;
};

/// A value between two stages.
struct Register {
  TensorType type;
  void* data = nullptr;  ///< Null where only the type is used.
  /// Keeps `data` alive. It may hold more elements, as a sequence does for one of its rows.
  Tensor owner;
  Tensor on_device;  ///< A variable's contents on the plan's GPU.

  void hold(Tensor value);
  /// Lets go of the elements. The type stays.
  void release() noexcept {
    data = nullptr;
    owner = {};
    on_device = {};
  }
};

}  // namespace troupe::detail
