#pragma once

#include <unordered_map>
#include <unordered_set>

#include "engine/graph/node.hpp"
#include "io/onnx/code.hpp"

namespace troupe::detail::onnx {

/// Follows a model's code with values of known shapes, and adds its ops to a graph. What depends on
/// constants and shapes alone is computed on the way, so shape arithmetic leaves no op, a branch on
/// it leaves one side, and a loop on it is unrolled.
class Tracer {
 public:
  /// Results up to this size are computed as soon as they can be.
  static constexpr Index small_bytes = 128;

  /// A register that this trace has touched.
  struct Slot {
    Item item;
    bool is_whole = false;  ///< Or else `item` is only what was appended to it.
    bool is_written = false;
  };

  Tracer(const Code& code, Graph graph, int position, TraceBudget& budget)
      : code_(code), graph_(std::move(graph)), position_(position), budget_(budget) {}
  Tracer(const Tracer&) = delete;
  Tracer& operator=(const Tracer&) = delete;
  virtual ~Tracer() = default;

  /// Does the next instruction, or returns false if that needs elements that only a run can find.
  bool step();

  const Code& code() const { return code_; }
  const Graph& graph() const { return graph_; }
  int position() const { return position_; }
  const std::map<Register, Slot>& slots() const { return slots_; }
  const Item& read(Register where);

 private:
  /// What a register holds that this trace has not written.
  virtual Item load(Register where) = 0;
  /// The elements of a value that `load` gave, or null if they are not to be had.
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
