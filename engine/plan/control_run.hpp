#pragma once

#include <span>
#include <vector>

#include "engine/plan/plan.hpp"
#include "engine/plan/working_memory.hpp"

namespace troupe::detail {

/// A branch or a loop in progress. It moves values between the registers of its stage and those of
/// its bodies, and says which body runs next. It computes nothing itself.
class ControlRun {
 public:
  ControlRun(const Plan& plan, const Stage& stage, std::span<Register> registers);

  // These two return the body to run next, or -1 once the stage's results have been written.
  int begin(WorkingMemory& memory);
  /// Call it when that body has ended.
  int advance(WorkingMemory& memory);
  /// Lets go of all tensors, after a run that ended in any way.
  void release() noexcept;

 private:
  /// The rows that a loop has given so far for one of its stacked results.
  struct Stack {
    Tensor rows;
    TensorType row;
  };

  const Body& body() const { return plan_.bodies[body_]; }
  const Register& operand(std::size_t number) const { return registers_[stage_.operands[number]]; }
  bool is_used(std::size_t result) const {
    return result < stage_.results.size() && stage_.results[result] >= 0;
  }
  void begin_loop();
  int begin_step(WorkingMemory& memory);
  void end_step(WorkingMemory& memory);
  void add_row(std::size_t result, const Register& row, WorkingMemory& memory);
  void end_loop(WorkingMemory& memory);
  /// The shape that one step would add to a stacked result, as far as it follows from shapes.
  std::optional<Shape> shape_of_row(std::size_t result) const;
  /// The type of a stacked result with no rows.
  TensorType empty_stack(std::size_t result) const;
  void give(std::size_t result, Register value);
  void release_locals() noexcept;

  const Plan& plan_;
  const Stage& stage_;
  std::span<Register> registers_;
  const LoopLayout* loop_ = nullptr;  // Null for a branch.
  int body_ = -1;
  Index step_ = 0;
  Index steps_ = 0;  // Of a scan.
  bool goes_on_ = false;
  std::vector<Register> state_;  // Between two steps.
  std::vector<Stack> stacks_;    // By result.
};

}  // namespace troupe::detail
