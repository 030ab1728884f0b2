#include <troupe/signature.hpp>

#include <set>

#include "engine/graph/ports.hpp"
#include "engine/tensor/fail.hpp"

namespace troupe {
namespace {

using detail::fail;

template <class Named>
const Named& find_named(std::span<const Named> all, std::string_view name, std::string_view kind) {
  const auto found = std::ranges::find(all, name, &Named::name);
  if (found != all.end()) return *found;
  std::string names;
  for (const Named& one : all)
    names += fmt::format("{}\"{}\"", names.empty() ? "" : ", ", one.name);
  fail(Errc::not_found, "the model has no {} \"{}\". It has {}", kind, name,
       names.empty() ? "none" : names);
}

}  // namespace

std::string to_string(const Port& port) {
  if (!port.shape) return fmt::format("{}: {}[...]", port.name, port.dtype);
  std::string dims;
  for (int axis = 0; axis < port.shape->rank(); ++axis) {
    const bool is_named = axis < std::ssize(port.axis_names) && !port.axis_names[axis].empty();
    const std::string open = is_named ? port.axis_names[axis] : "?";
    if (axis > 0) dims += ", ";
    dims += (*port.shape)[axis] == any_dim ? open : std::to_string((*port.shape)[axis]);
  }
  return fmt::format("{}: {}[{}]", port.name, port.dtype, dims);
}

Value Signature::input(std::string_view name) const {
  return find_named<NamedValue>(inputs, name, "input").value;
}

Value Signature::output(std::string_view name) const {
  return find_named<NamedValue>(outputs, name, "output").value;
}

std::vector<Port> detail::ports_of(std::span<const NamedValue> values) {
  std::vector<Port> ports;
  std::set<std::string_view> names;
  for (const auto& [name, value] : values) {
    if (name.empty() || !names.insert(name).second)
      fail(Errc::invalid_argument, "the name \"{}\" is empty, or is in the signature twice", name);
    ports.push_back({name, value.dtype(), value.shape(), std::vector<std::string>(value.rank())});
  }
  return ports;
}

void detail::require_fit(const Port& port, const TensorType& type) {
  if (type.dtype == port.dtype && (!port.shape || port.shape->is_compatible(type.shape))) return;
  fail(mismatch_of(type.dtype, port.dtype), "the model takes {}, but was given {}", to_string(port),
       type);
}

const Port& detail::find_port(std::span<const Port> inputs, std::string_view name) {
  return find_named(inputs, name, "input");
}

std::vector<Tensor> detail::in_port_order(std::span<const Port> inputs, const NamedTensors& tensors,
                                          std::span<const Port> optional) {
  std::vector<Tensor> ordered(inputs.size());
  for (const auto& [name, tensor] : tensors) {
    const bool is_required = std::ranges::count(inputs, name, &Port::name) > 0;
    const auto port = is_required ? optional.end() : std::ranges::find(optional, name, &Port::name);
    if (port == optional.end()) {
      ordered[&find_port(inputs, name) - inputs.data()] = tensor;
      continue;
    }
    require_fit(*port, tensor.type());
    ordered.resize(inputs.size() + optional.size());
    ordered[inputs.size() + (port - optional.begin())] = tensor;
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!ordered[i])
      fail(Errc::invalid_argument, "the input {} was not given", to_string(inputs[i]));
  }
  return ordered;
}

}  // namespace troupe
