#include "engine/plan/workspace.hpp"

#include <algorithm>

#include "engine/tensor/access.hpp"
#include "engine/tensor/fail.hpp"
#include "kernels/core/bytes.hpp"

namespace troupe::detail {

Workspace::Workspace(const Plan& plan)
    : plan_(&plan),
      arena_(
          TensorAccess::allocate({u8, {plan.arena_bytes}}, plan.ledger, {"intermediate results"})),
      addresses_(plan.slots),
      held_(plan.slots),
      update_calls_(plan.updates.size()) {
  for (const auto& [slot, value] : plan.constants) hold(slot, value);
  for (const auto& [slot, offset] : plan.temporaries) {
    addresses_[slot] = kernels::advance(TensorAccess::data(arena_), offset);
  }
}

void Workspace::hold(int slot, Tensor value) {
  addresses_[slot] = TensorAccess::data(value);
  held_[slot] = std::move(value);
}

void Workspace::bind_feeds(std::span<Tensor> feeds) {
  feeds_ = feeds.size();
  for (int slot = 0; slot < std::ssize(feeds); ++slot) hold(slot, std::move(feeds[slot]));
  for (const auto& [slot, type, origin] : plan_->outputs) {
    if (TensorAccess::is_exclusive(held_[slot])) continue;
    hold(slot, TensorAccess::allocate(type, plan_->ledger, origin));
  }
}

void Workspace::bind_variables(VariableTable& table) {
  for (const Plan::VariableRead& read : plan_->variables) hold(read.slot, table.at(*read.node));
  version_ = table.version();
}

std::vector<Tensor> Workspace::copy_inputs(const Step& step) const {
  std::vector<Tensor> inputs;
  for (std::size_t i = 0; i < step.binding.inputs.size(); ++i) {
    const int slot = step.binding.inputs[i];
    const TensorType& type = step.binding.input_types[i];
    inputs.push_back(held_[slot] ? held_[slot].reshape(type.shape)
                                 : TensorAccess::copy_of(type, addresses_[slot], plan_->ledger,
                                                         step.origin->as_origin()));
  }
  return inputs;
}

void Workspace::set_output(const Step& step, const Tensor& value) const {
  require_result(step.binding.output_type, value);
  std::ranges::copy(value.bytes(), static_cast<std::byte*>(addresses_[step.binding.output]));
}

void Workspace::finish_steps() {
  for (const Plan::VariableRead& read : plan_->variables) {
    if (!read.outlives_steps) held_[read.slot] = {};
  }
}

void Workspace::begin_commit(VariableTable& table) {
  for (std::size_t i = 0; i < update_calls_.size(); ++i) {
    const UpdateStep& update = plan_->updates[i];
    UpdateCall& call = update_calls_[i];
    call.operands.clear();
    call.targets.clear();
    try {
      for (const int slot : update.inputs) call.operands.push_back(addresses_[slot]);
      for (const Node* target : update.targets()) {
        Tensor& variable = table.at(*target);
        void* after = TensorAccess::data(variable);
        if (!TensorAccess::is_exclusive(variable)) {
          replacements_.push_back({&variable, TensorAccess::allocate(target->type, table.ledger(),
                                                                     target->as_origin())});
          after = TensorAccess::data(replacements_.back().value);
        }
        call.targets.push_back({TensorAccess::data(variable), after});
      }
      if (update.kernel.begin) update.kernel.begin(call);
    } catch (...) {
      throw update.origin->blame(std::current_exception());
    }
  }
}

void Workspace::write_commit(std::int64_t piece) const {
  std::size_t i = 0;
  while (piece >= plan_->updates[i].kernel.pieces) piece -= plan_->updates[i++].kernel.pieces;
  plan_->updates[i].kernel.write(update_calls_[i], piece);
}

void Workspace::finish_commit(VariableTable& table) {
  for (auto& [variable, value] : replacements_) *variable = std::move(value);
  table.count_change();
  version_ = table.version();
}

Tensor Workspace::fetch(std::size_t index) const {
  const auto& [slot, shape] = plan_->fetches[index];
  return slot < 0 ? scalar(version_) : held_[slot].reshape(shape);
}

void Workspace::release() {
  std::fill_n(held_.begin(), feeds_, Tensor());
  for (const Plan::VariableRead& read : plan_->variables) held_[read.slot] = {};
  replacements_.clear();
}

}  // namespace troupe::detail
