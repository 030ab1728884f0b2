#include "engine/plan/variable_access.hpp"

#include "engine/tensor/storage.hpp"

namespace troupe::detail {

VariableAccess::VariableAccess(const Plan& plan, std::span<Register> registers,
                               const Workspace* last)
    : plan_(plan),
      registers_(registers),
      last_(last),
      update_calls_(plan.updates.size()),
      read_places_(plan.variables.size()) {
  for (const UpdateStep& update : plan.updates)
    written_places_.resize(written_places_.size() + update.targets().size());
  if (plan.options.device_ledger != nullptr) other_device_ = plan.options.device_ledger->device();
}

VariableAccess::Contents& VariableAccess::look_up(VariableTable& table, const Node& variable,
                                                  Contents*& place) {
  if (place == nullptr) place = &table.at(variable);
  return *place;
}

bool VariableAccess::read(VariableTable& table) {
  bool has_all = true;
  auto place = read_places_.begin();
  for (const Plan::VariableRead& read : plan_.variables) {
    Contents& contents = look_up(table, *read.node, *place++);
    if (read.on_host) has_all &= table.has(contents, Device::cpu(), *read.node);
    if (read.on_device) has_all &= table.has(contents, other_device_, *read.node);
  }
  if (!has_all) return false;
  place = read_places_.begin();
  for (const Plan::VariableRead& read : plan_.variables) {
    const Contents& contents = **place++;
    for (const int number : read.places) {
      Register& target = registers_[number];
      if (read.on_device) target.on_device = contents.device;
      if (!read.on_host) continue;
      target.owner = contents.host;
      target.data = mutable_data(contents.host);
    }
  }
  version_ = table.version();
  return true;
}

void VariableAccess::finish_reading() noexcept {
  for (const Plan::VariableRead& read : plan_.variables) {
    if (read.is_fetched) continue;
    for (const int place : read.places) registers_[place].release();
  }
}

bool VariableAccess::has_targets(VariableTable& table) {
  bool has_all = true;
  auto place = written_places_.begin();
  for (const UpdateStep& update : plan_.updates) {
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

bool VariableAccess::begin_commit(VariableTable& table) {
  if (!has_targets(table)) return false;
  auto place = written_places_.begin();
  auto slot = last_->bound().update_operands.begin();
  for (std::size_t i = 0; i < update_calls_.size(); ++i) {
    const UpdateStep& update = plan_.updates[i];
    UpdateCall& call = update_calls_[i];
    call.operands.clear();
    call.targets.clear();
    try {
      for (std::size_t left = update.origin->inputs.size(); left > 0; --left, ++slot)
        call.operands.push_back(device() != nullptr ? device()->address(*slot)
                                                    : last_->addresses()[*slot]);
      for (const Node* target : update.targets()) {
        const Device side = device_of_target(update, call.targets.size());
        Tensor& variable = (*place++)->side(side);
        void* after = mutable_data(variable);
        if (!is_exclusive(variable)) {
          Ledger* ledger = side.is_cpu() ? table.ledger() : charged_ledger(variable);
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

void VariableAccess::launch_commit() const {
  for (std::size_t i = 0; i < update_calls_.size(); ++i)
    plan_.updates[i].kernel.launch(update_calls_[i], *plan_.options.device_ledger->backend());
}

void VariableAccess::write_commit(Index piece) const {
  std::size_t i = 0;
  while (piece >= plan_.updates[i].kernel.pieces) piece -= plan_.updates[i++].kernel.pieces;
  plan_.updates[i].kernel.write(update_calls_[i], piece);
}

void VariableAccess::finish_commit(VariableTable& table) {
  for (auto& [variable, value] : replacements_) *variable = std::move(value);
  auto place = written_places_.begin();
  // A variable that was written on the GPU drops its stale copy on the host, and the reverse.
  for (const UpdateStep& update : plan_.updates) {
    for (std::size_t i = 0; i < update.targets().size(); ++i, ++place)
      (i < update.kernel.device_targets ? (*place)->host : (*place)->device) = {};
  }
  table.count_change();
  version_ = table.version();
}

Tensor VariableAccess::version_result() {
  if (!is_exclusive(version_result_)) return version_result_ = scalar(version_);
  *static_cast<std::int64_t*>(mutable_data(version_result_)) = version_;
  return version_result_;
}

void VariableAccess::release() noexcept {
  for (const Plan::VariableRead& read : plan_.variables) {
    for (const int place : read.places) registers_[place].release();
  }
  replacements_.clear();
}

}  // namespace troupe::detail
