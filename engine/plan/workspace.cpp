#include "engine/plan/workspace.hpp"

#include <algorithm>

#include "engine/tensor/fail.hpp"
#include "engine/tensor/storage.hpp"
#include "kernels/core/bytes.hpp"

namespace troupe::detail {

Workspace::Workspace(const Plan& plan)
    : plan_(&plan),
      arena_(allocate_tensor({u8, {plan.arena_bytes}}, plan.ledger, {"intermediate results"})),
      addresses_(plan.slots),
      held_(plan.slots),
      update_calls_(plan.updates.size()),
      read_places_(plan.variables.size()) {
  for (const UpdateStep& update : plan.updates)
    written_places_.resize(written_places_.size() + update.targets().size());
  for (const auto& [slot, value] : plan.constants) hold(slot, value);
  for (const auto& [slot, offset] : plan.temporaries) {
    addresses_[slot] = kernels::advance(mutable_data(arena_), offset);
  }
  std::vector<bool> is_for_updates(plan.slots);
  for (const UpdateStep& update : plan.updates) {
    for (const int slot : update.inputs) is_for_updates[slot] = true;
  }
  for (const Plan::Output& output : plan.outputs) is_for_updates[output.slot] = false;
  for (const Step& step : plan.steps) {
    if (step.kernel.start && is_for_updates[step.binding.output])
      held_result_slots_.push_back(step.binding.output);
  }
  std::ranges::sort(held_result_slots_);
  if (!plan.device) return;
  device_ = std::make_unique<DeviceWorkspace>(plan, addresses_);
  other_device_ = plan.device->ledger->device();
}

void Workspace::hold(int slot, Tensor value) {
  addresses_[slot] = mutable_data(value);
  held_[slot] = std::move(value);
}

void Workspace::bind_feeds(std::span<Tensor> feeds) {
  feeds_ = feeds.size();
  for (int slot = 0; slot < std::ssize(feeds); ++slot) hold(slot, std::move(feeds[slot]));
  renew_outputs();
}

void Workspace::run_trivial_plan(const Feeds& feeds) {
  for (std::size_t slot = 0; slot < feeds.size(); ++slot)
    addresses_[slot] = mutable_data(feeds[slot].tensor);
  renew_outputs();
  const kernels::FlushDenormals flush;
  for (const Step& step : plan_->steps) {
    for (std::int64_t piece = 0; piece < step.kernel.pieces; ++piece) compute(step, piece, 0);
  }
}

void Workspace::renew_outputs() {
  for (const auto& [slot, type, origin] : plan_->outputs) {
    if (is_exclusive(held_[slot])) continue;
    hold(slot, allocate_tensor(type, plan_->ledger, origin));
  }
}

Workspace::Contents& Workspace::look_up(VariableTable& table, const Node& variable,
                                        Contents*& place) {
  if (place == nullptr) place = &table.at(variable);
  return *place;
}

bool Workspace::bind_variables(VariableTable& table) {
  bool has_all = true;
  auto place = read_places_.begin();
  for (const Plan::VariableRead& read : plan_->variables) {
    Contents& contents = look_up(table, *read.node, *place++);
    if (read.on_host) has_all &= table.has(contents, Device::cpu(), *read.node);
    if (read.on_device) has_all &= table.has(contents, other_device_, *read.node);
  }
  if (!has_all) return false;
  place = read_places_.begin();
  for (const Plan::VariableRead& read : plan_->variables) {
    const Contents& contents = **place++;
    if (read.on_host) hold(read.slot, contents.host);
    if (read.on_device) device_->hold(read.slot, contents.device);
  }
  version_ = table.version();
  return true;
}

void Workspace::let_go(const Plan::VariableRead& read) {
  held_[read.slot] = {};
  if (read.on_device) device_->hold(read.slot, {});
}

std::vector<Tensor> Workspace::copy_inputs(const Step& step) const {
  std::vector<Tensor> inputs;
  for (std::size_t i = 0; i < step.binding.inputs.size(); ++i) {
    const int slot = step.binding.inputs[i];
    const TensorType& type = step.binding.input_types[i];
    inputs.push_back(held_[slot] ? held_[slot].reshape(type.shape)
                                 : copy_to_tensor(type, addresses_[slot], plan_->ledger,
                                                  step.origin->as_origin()));
  }
  return inputs;
}

void Workspace::set_output(const Step& step, const Tensor& value) {
  require_result(step.binding.output_type, value);
  if (std::ranges::binary_search(held_result_slots_, step.binding.output))
    return hold(step.binding.output, value);
  kernels::copy_bytes(value.bytes(), addresses_[step.binding.output]);
}

void Workspace::finish_steps() {
  for (const Plan::VariableRead& read : plan_->variables) {
    if (!read.outlives_steps) let_go(read);
  }
}

bool Workspace::has_targets(VariableTable& table) {
  bool has_all = true;
  auto place = written_places_.begin();
  for (const UpdateStep& update : plan_->updates) {
    try {
      for (std::size_t i = 0; const Node* target : update.targets())
        has_all &=
            table.has(look_up(table, *target, *place++), device_of_target(update, i++), *target);
    } catch (...) {
      throw update.origin->blame(std::current_exception());
    }
  }
  return has_all;
}

bool Workspace::begin_commit(VariableTable& table) {
  if (!has_targets(table)) return false;
  auto place = written_places_.begin();
  for (std::size_t i = 0; i < update_calls_.size(); ++i) {
    const UpdateStep& update = plan_->updates[i];
    UpdateCall& call = update_calls_[i];
    call.operands.clear();
    call.targets.clear();
    try {
      for (const int slot : update.inputs)
        call.operands.push_back(device_ ? device_->address(slot) : addresses_[slot]);
      for (const Node* target : update.targets()) {
        const Device device = device_of_target(update, call.targets.size());
        Tensor& variable = (*place++)->side(device);
        void* after = mutable_data(variable);
        if (!is_exclusive(variable)) {
          Ledger* ledger = device.is_cpu() ? table.ledger() : charged_ledger(variable);
          replacements_.push_back(
              {&variable, allocate_tensor(target->type, ledger, target->as_origin())});
          after = mutable_data(replacements_.back().value);
        }
        call.targets.push_back({mutable_data(variable), after});
      }
      if (update.kernel.begin) update.kernel.begin(call);
    } catch (...) {
      throw update.origin->blame(std::current_exception());
    }
  }
  return true;
}

void Workspace::launch_commit() const {
  for (std::size_t i = 0; i < update_calls_.size(); ++i)
    plan_->updates[i].kernel.launch(update_calls_[i], *plan_->device->ledger->backend());
}

void Workspace::write_commit(std::int64_t piece) const {
  std::size_t i = 0;
  while (piece >= plan_->updates[i].kernel.pieces) piece -= plan_->updates[i++].kernel.pieces;
  plan_->updates[i].kernel.write(update_calls_[i], piece);
}

void Workspace::finish_commit(VariableTable& table) {
  for (auto& [variable, value] : replacements_) *variable = std::move(value);
  auto place = written_places_.begin();
  // A variable that was written on the GPU drops its stale copy on the host, and the reverse.
  for (const UpdateStep& update : plan_->updates) {
    for (std::size_t i = 0; i < update.targets().size(); ++i, ++place)
      (i < update.kernel.device_targets ? (*place)->host : (*place)->device) = {};
  }
  table.count_change();
  version_ = table.version();
}

Tensor Workspace::fetch(std::size_t index) {
  const auto& [slot, shape] = plan_->fetches[index];
  if (slot >= 0) return held_[slot].reshape(shape);
  if (!is_exclusive(version_result_)) return version_result_ = scalar(version_);
  *static_cast<std::int64_t*>(mutable_data(version_result_)) = version_;
  return version_result_;
}

void Workspace::release() {
  std::fill_n(held_.begin(), feeds_, Tensor());
  for (const Plan::VariableRead& read : plan_->variables) let_go(read);
  for (const int slot : held_result_slots_) held_[slot] = {};
  replacements_.clear();
}

}  // namespace troupe::detail
