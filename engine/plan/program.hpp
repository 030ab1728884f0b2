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
  bool live = false;
};

/// Definitions by slot. Each reads only earlier ones.
struct Program {
  std::vector<Definition> definitions;
  std::vector<Use> fetches;
  std::vector<std::shared_ptr<const GraphData>> graphs;  ///< Of the definitions' origins.
};

/// Gives every needed node its known shape. Routines become their ops, and views become uses of
/// their operand's slot. With `options.optimize`, it also folds constants and merges duplicates.
Program specialize(const PlanRequest& request, const PlanOptions& options);

/// Sets `live` on just the definitions that the fetches need.
void mark_live(Program& program);

/// Folds a bias, an activation and an activation's gradient into the ops that can do them on the
/// way.
void fuse(Program& program);

/// The kernel and the binding of the op in `slot`.
Step prepare_step(const Definition& definition, int slot, const PlanOptions& options);

/// Places every scratch area, and every result that is not an output, in the arena.
void lay_out_memory(Plan& plan, bool reuse);

}  // namespace troupe::detail
