#include "engine/plan/op_plan.hpp"

#include <numeric>

#include "engine/ops/strided.hpp"

namespace troupe::detail {
namespace {

void assign_range(std::vector<int>& numbers, Index begin, Index end) {
  numbers.resize(end - begin);
  std::iota(numbers.begin(), numbers.end(), static_cast<int>(begin));
}

}  // namespace

Range OpCall::reads(bool on_device) const {
  if (on_device && has_device_kernel()) return builtin->device_operands(operands);
  return {0, static_cast<Index>(builtin != nullptr ? std::min(builtin->data_operands(), operands)
                                                   : operands)};
}

OpPlan::OpPlan(kernels::Isa isa, int threads_per_op) {
  plan_.options = {.isa = isa, .threads_per_op = threads_per_op, .optimize = false};
  plan_.fetches.resize(1);
  plan_.blocks.resize(1);
  plan_.bodies.push_back(
      {.stages = {{.block = 0}}, .parameters = {}, .results = {0}, .locals = {}});
}

void OpPlan::assign(const Node& node, const OpCall& call, std::span<const Register> registers,
                    Ledger& host_ledger, Ledger& ledger) {
  const bool is_on_device = &ledger != &host_ledger;
  const int operands = static_cast<int>(call.operands);
  plan_.options.ledger = &host_ledger;
  plan_.options.device_ledger = is_on_device ? &ledger : nullptr;
  plan_.options.registers_on_device = is_on_device;
  plan_.fetches[0] = &node;
  plan_.bodies[0].results[0] = operands;

  const bool is_direct = !is_on_device || call.has_device_kernel();
  if (is_direct) resize(operands + 1, operands, node);
  Instruction& last = is_direct ? set_op(operands, call, 0, node.type, is_on_device)
                                : set_op_on_host(node, call, registers);
  last.place = operands;
  last.is_exported = true;
}

void OpPlan::resize(int count, int inputs, const Node& node) {
  std::vector<Instruction>& instructions = plan_.blocks[0].instructions;
  const auto move_last = [](std::vector<Instruction>& from, std::vector<Instruction>& to) {
    to.push_back(std::move(from.back()));
    from.pop_back();
  };
  while (std::ssize(instructions) > count) move_last(instructions, spare_);
  while (std::ssize(instructions) < count && !spare_.empty()) move_last(spare_, instructions);
  instructions.resize(count);
  for (int slot = 0; Instruction & instruction : instructions) {
    instruction.kind = slot < inputs ? Node::Kind::input : Node::Kind::op;
    instruction.origin = &node;
    instruction.place = slot < inputs ? slot : -1;
    instruction.is_computed = true;
    instruction.is_exported = false;
    ++slot;
  }
}

Instruction& OpPlan::set_op(int slot, const OpCall& call, int first_operand, const TensorType& type,
                            bool is_on_device) {
  Instruction& instruction = plan_.blocks[0].instructions[slot];
  instruction.op = call.op;
  instruction.builtin = call.builtin;
  instruction.type = type;
  instruction.is_on_device = is_on_device;
  const auto [begin, end] = call.reads(is_on_device);
  assign_range(instruction.operands, first_operand,
               first_operand + static_cast<Index>(call.operands));
  assign_range(instruction.reads, first_operand + begin, first_operand + end);
  return instruction;
}

// Only ops on the GPU may use the registers, so the op reads copies of its operands, and its result
// is copied too. Binding then adds the transfers, as it does around any op on the host.
Instruction& OpPlan::set_op_on_host(const Node& node, const OpCall& call,
                                    std::span<const Register> registers) {
  const OpCall copy{&copy_op(), &copy_op(), 1};
  const int operands = static_cast<int>(call.operands);
  const int slot = 2 * operands;
  // Nothing would compute an op that only an empty copy reads, and a user's op may have effects.
  const bool copies_result = node.type.shape.size() > 0;
  resize(slot + (copies_result ? 2 : 1), operands, node);
  for (int i = 0; i < operands; ++i) set_op(operands + i, copy, i, registers[i].type, true);
  Instruction& op = set_op(slot, call, operands, node.type, false);
  return copies_result ? set_op(slot + 1, copy, slot, node.type, true) : op;
}

}  // namespace troupe::detail
