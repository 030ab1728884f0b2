#pragma once

#include <unordered_map>
#include <unordered_set>

#include "engine/graph/node.hpp"
#include "io/onnx/code.hpp"

namespace troupe::detail::onnx {

/// Steps through a model's instructions with values of known shapes, and adds the model's ops to a
/// graph. A value is "fixed" if it depends only on constants and shapes, and fixed values are
/// computed during tracing. So shape arithmetic leaves no ops, a branch on a fixed condition leaves
/// only the side that is taken, and a loop with a fixed count is unrolled.
class Tracer {
 public:
  /// A fixed result of up to this size is computed at once. A larger one is computed only if its
  /// elements are needed.
  static constexpr Index small_bytes = 128;

  /// A register that this trace has touched.
  struct Slot {
    Item item;
    /// If false, `item` has only the values that this trace has appended.
    bool is_whole = false;
    bool is_written = false;
  };

  Tracer(const Code& code, Graph graph, int position, TraceBudget& budget)
      : code_(code), graph_(std::move(graph)), position_(position), budget_(budget) {}
  Tracer(const Tracer&) = delete;
  Tracer& operator=(const Tracer&) = delete;
  virtual ~Tracer() = default;

  /// Traces the next instruction. It returns false, and stays at that instruction, if the
  /// instruction needs elements that only a run can find.
  bool step();

  const Code& code() const { return code_; }
  const Graph& graph() const { return graph_; }
  int position() const { return position_; }
  const std::map<Register, Slot>& slots() const { return slots_; }
  const Item& read(Register where);

 private:
  /// The contents of a register that this trace has not written.
  virtual Item load(Register where) = 0;
  /// The elements of a value that `load` gave, or null if they are not available.
  virtual Tensor reveal(const Value& /*value*/) { return {}; }

  void execute(const Instruction& instruction);
  void convert(const Instruction& instruction);
  Tensor compute_fixed(const Value& value);
  Tensor evaluate(const Value& value);
  bool is_fixed(const Value& value) const;
  /// Notes that `value` is fixed, and makes a constant of it if it is small.
  void fix(Value& value);

  const Code& code_;
  Graph graph_;
  int position_;
  TraceBudget& budget_;
  std::map<Register, Slot> slots_;
  std::unordered_set<const Node*> fixed_;
};

}  // namespace troupe::detail::onnx
