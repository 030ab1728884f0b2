#include "engine/plan/variable_table.hpp"

#include "engine/tensor/fail.hpp"
#include "engine/tensor/storage.hpp"

namespace troupe::detail {
namespace {

void require_fit(const Node& variable, const TensorType& type, std::string_view source) {
  if (type == variable.type) return;
  const Errc code = mismatch_of(type.dtype, variable.type.dtype);
  throw variable.blame(std::make_exception_ptr(
      make_error(code, "it is {}, but {} {}", variable.type, source, type)));
}

}  // namespace

VariableTable::Contents* VariableTable::find(const Node& variable) {
  const auto found = values_.find(variable.label);
  if (found == values_.end()) return nullptr;
  require_fit(variable, found->second.type(), "the store has that name as");
  return &found->second;
}

VariableTable::Contents& VariableTable::at(const Node& variable) {
  if (Contents* contents = find(variable)) return *contents;
  Tensor value = variable.initial_value();
  try_charge(value, ledger(), variable.as_origin());
  return values_.emplace(variable.label, Contents{std::move(value)}).first->second;
}

bool VariableTable::has_or_request(Contents& contents, Device device, const Node& variable) {
  if (contents.device && device_of(contents.device) == device) return true;
  copy_requests_.push_back({&contents, device, variable.as_origin()});
  return false;
}

void VariableTable::assign(std::span<const Node* const> variables, std::vector<Tensor> values) {
  for (std::size_t i = 0; i < variables.size(); ++i) {
    find(*variables[i]);
    if (!values[i]) values[i] = variables[i]->initial_value();
    require_fit(*variables[i], values[i].type(), "was given");
    try_charge(values[i], ledger(), variables[i]->as_origin());
  }
  for (std::size_t i = 0; i < variables.size(); ++i)
    values_[variables[i]->label] = {std::move(values[i])};
  count_change();
}

}  // namespace troupe::detail
