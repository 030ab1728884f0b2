#pragma once

#include <vector>

#include "engine/graph/subgraph.hpp"
#include "engine/ops/tuple_op.hpp"

// The ops that hold sub-graphs. They have no kernels: a plan runs their sub-graphs as stages.
namespace troupe::detail {

/// The op's operands are its own, followed by one for each capture of each sub-graph in turn.
class ControlOp : public TupleOp {
 public:
  /// What the graph promises of one result.
  struct Promise {
    /// An open axis of the result that has the length of an operand's axis.
    struct Tie {
      int axis;
      std::size_t operand;
      int operand_axis;
    };

    TensorType type;
    std::vector<Tie> ties;
  };

  ControlOp(std::string_view name, std::size_t own_operands, std::vector<Subgraph> subgraphs,
            std::vector<Promise> promises, Attributes attributes = {});

  HalfSupport half_support() const override { return HalfSupport::stored; }
  std::size_t own_operands() const { return own_operands_; }
  const std::vector<Subgraph>& subgraphs() const { return subgraphs_; }
  /// The operand for the first capture of that sub-graph.
  std::size_t first_capture(std::size_t subgraph) const;
  const Promise& promise(std::size_t result) const { return promises_[result]; }

  void infer_results(const Operands& in, std::span<TensorType> out) const final;
  void infer_symbols(SymbolicOperands in, std::span<Symbolic> out) const final;
  Kernel prepare(const KernelSetup& /*setup*/) const final { return {}; }
  DeviceSupport device_support() const final { return DeviceSupport::none; }

 private:
  std::size_t own_operands_;
  std::vector<Subgraph> subgraphs_;
  std::vector<Promise> promises_;
};

/// Its own operand is the condition. Sub-graph 0 runs if that holds, and otherwise sub-graph 1.
struct Cond final : ControlOp {
  using ControlOp::ControlOp;
  std::vector<Value> gradients(const TupleBackward& backward) const override;
};

/// The parts of a `Loop`'s lists, each in this order:
///
///     own operands:       [condition]  state  sequences
///     body's parameters:               state  rows
///     body's results:     [condition]  state  outputs
///     results:                         state  stacked outputs  history
///
/// A scan has sequences, and keeps the shapes of its state. A while loop has a condition instead.
/// The history has, for each value of the state, what each step began with, stacked. Only the
/// gradient uses it.
struct LoopLayout {
  std::size_t state = 0;
  std::size_t sequences = 0;
  std::size_t outputs = 0;
  bool reverse = false;

  bool is_scan() const { return sequences > 0; }
  /// Where the state starts among the operands, and among the body's results.
  std::size_t first_state() const { return is_scan() ? 0 : 1; }
  std::size_t first_history() const { return state + outputs; }
};

class Loop final : public ControlOp {
 public:
  Loop(const LoopLayout& layout, Subgraph body, std::vector<Promise> promises);

  const LoopLayout& layout() const { return layout_; }
  std::vector<Value> gradients(const TupleBackward& backward) const override;

 private:
  LoopLayout layout_;
};

/// The op behind `cond`, on branches that are already built.
std::vector<Value> add_cond(const Arg& condition, Subgraph if_true, Subgraph if_false);

/// The op behind `scan` and `while_loop`, on a body that is already built. `operands` are its own.
/// The state of a while loop has the types of the body's parameters. Returns the last state and the
/// stacked outputs.
Scanned add_loop(const LoopLayout& layout, const std::vector<Arg>& operands, Subgraph body);

}  // namespace troupe::detail
