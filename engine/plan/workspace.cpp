#include "engine/plan/workspace.hpp"

#include <algorithm>
#include <cstring>
#include <ranges>

#include "engine/tensor/storage.hpp"

namespace troupe::detail {
namespace {

bool is_all_of(const Tensor& owner, const TensorType& type) {
  return owner && owner.type().bytes() == type.bytes() && owner.dtype() == type.dtype;
}

}  // namespace

Tensor tensor_in(const Register& value, WorkingMemory& memory, const Node& origin) {
  if (is_all_of(value.owner, value.type)) return value.owner.reshape(value.type.shape);
  Tensor copy = memory.take(value.type, origin);
  if (value.type.bytes() > 0) std::memcpy(mutable_data(copy), value.data, value.type.bytes());
  return copy;
}

void Workspace::unbind() noexcept {
  device_.reset();
  bound_ = nullptr;
  arena_ = nullptr;
  bind_memory_.reset();
}

void Workspace::rebind(std::span<const Register> registers) {
  if (device_ && !device_->constants().empty()) device_constants_ = device_->constants();
  unbind();
  ++bindings_;
  held_.resize(block_.instructions.size());
  const BoundBlock& bound = detail::bind(plan_, block_, registers, bind_memory_);
  addresses_ = bind_memory_.array<void*>(bound.slots);
  for (const auto [slot, data] : bound.constants) addresses_[slot] = data;
  if (bound.device) device_ = std::make_unique<DeviceWorkspace>(plan_, *bound.device, addresses_);
  bound_ = &bound;
  needs_headroom_ = true;
}

void Workspace::begin(std::span<Register> registers, WorkingMemory& memory) {
  registers_ = registers;
  for (const BoundBlock::Input& input : bound_->inputs) {
    addresses_[input.slot] = registers[input.place].data;
    if (input.is_on_device) device_->hold(input.slot, registers[input.place].on_device);
  }
  if (void* arena = memory.arena(bound_->arena_bytes); std::exchange(arena_, arena) != arena) {
    for (const auto [slot, offset] : bound_->temporaries)
      addresses_[slot] = kernels::advance(arena, offset);
  }
  for (const auto& [slot, type, origin, elements] : bound_->outputs) {
    held_[slot] = memory.take(*type, *origin);
    addresses_[slot] = mutable_data(held_[slot]);
    if (elements != nullptr && type->bytes() > 0)
      std::memcpy(addresses_[slot], elements, type->bytes());
  }
}

const Tensor& Workspace::owner_of(int slot) const {
  const Instruction& instruction = block_.instructions[slot];
  if (instruction.kind == Node::Kind::constant) return instruction.constant;
  return instruction.kind < Node::Kind::op ? registers_[instruction.place].owner : held_[slot];
}

std::vector<Tensor> Workspace::copy_inputs(const Step& step) const {
  std::vector<Tensor> inputs;
  for (std::size_t i = 0; const int slot : step.reads) {
    const TensorType& type = step.binding.input_types[i++];
    const Tensor& owner = owner_of(slot);
    inputs.push_back(is_all_of(owner, type)
                         ? owner.reshape(type.shape)
                         : copy_to_tensor(type, addresses_[slot], plan_.options.ledger,
                                          step.origin->as_origin()));
  }
  return inputs;
}

// An answer that an update reads must last until the commit anyway, so it is held as it is.
void Workspace::set_output(const Step& step, const Tensor& value) {
  const int slot = step.binding.output;
  require_result(*step.binding.output_type, value);
  if (held_[slot] || std::ranges::count(bound_->update_operands, slot) == 0) {
    kernels::copy_bytes(value.bytes(), addresses_[slot]);
    return;
  }
  held_[slot] = value;
  addresses_[slot] = mutable_data(value);
}

void Workspace::end() {
  // An output's own export comes first, so going backward leaves it for last.
  for (const auto& [place, slot, type, is_output] : std::views::reverse(bound_->exports)) {
    Register& target = registers_[place];
    target.type = *type;
    if (slot < 0) continue;
    target.data = addresses_[slot];
    target.owner = is_output ? std::move(held_[slot]) : Tensor(owner_of(slot));
  }
  for (const BoundBlock::Input& input : bound_->inputs) {
    if (input.is_for_update) {
      held_[input.slot] = registers_[input.place].owner;
    } else if (input.is_on_device) {
      device_->hold(input.slot, {});
    }
  }
  if (std::exchange(needs_headroom_, false)) bind_memory_.leave_headroom();
}

void Workspace::release() noexcept {
  if (bound_ == nullptr) return;
  for (const BoundBlock::Output& output : bound_->outputs) held_[output.slot] = {};
  for (const int slot : bound_->update_operands) held_[slot] = {};
  if (!device_) return;
  for (const BoundBlock::Input& input : bound_->inputs) device_->hold(input.slot, {});
}

}  // namespace troupe::detail
