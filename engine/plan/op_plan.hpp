#pragma once

#include "engine/plan/plan.hpp"

namespace troupe::detail {

/// An op with one result, and the number of operands that it is called with.
struct OpCall {
  const Op* op = nullptr;
  const Builtin* builtin = nullptr;  ///< `op`, unless that is a user's.
  std::size_t operands = 0;

  bool has_device_kernel() const {
    return builtin != nullptr && builtin->device_support() == Builtin::DeviceSupport::kernel;
  }
  /// The operands whose elements the op reads. It needs only the types of the others.
  Range reads(bool on_device) const;
};

/// The plan of a single op, written directly and not compiled. The operands are in the first
/// registers, and the result is the only fetch.
///
/// One object serves op after op, so that a small op allocates nothing for its plan. Its
/// `Execution` must be unbound before each `assign`. The plan has no feeds and no locals: the
/// caller fills the registers, and releases them.
class OpPlan {
 public:
  OpPlan(kernels::Isa isa, int threads_per_op);

  const Plan& plan() const { return plan_; }
  /// Makes it the plan of `call`, whose operands are already in `registers`. `node` gives the
  /// result's type, and is what errors name. The operands and the result are on the device of
  /// `ledger`. If that is the CPU, `host_ledger` is the same ledger.
  void assign(const Node& node, const OpCall& call, std::span<const Register> registers,
              Ledger& host_ledger, Ledger& ledger);

 private:
  /// Gives the block `count` instructions, of which the first `inputs` read the registers.
  void resize(int count, int inputs, const Node& node);
  /// Writes the instruction of `call`, on the slots from `first_operand` on.
  Instruction& set_op(int slot, const OpCall& call, int first_operand, const TensorType& type,
                      bool is_on_device);
  /// Writes the instructions of an op that has no kernel for the GPU which holds its operands.
  /// Returns the last.
  Instruction& set_op_on_host(const Node& node, const OpCall& call,
                              std::span<const Register> registers);

  Plan plan_;
  std::vector<Instruction> spare_;  // They are kept for the capacity of their vectors.
};

}  // namespace troupe::detail
