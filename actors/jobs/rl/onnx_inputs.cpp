#include "actors/jobs/rl/onnx_inputs.hpp"

#include <fmt/format.h>

#include <numeric>
#include <set>

#include <troupe/ops.hpp>

#include "actors/jobs/rl/networks.hpp"
#include "engine/tensor/fail.hpp"
#include "engine/tensor/shapes.hpp"

namespace troupe::detail {
namespace {

bool is_carried(const OnnxModel& network, const Port& input) {
  return std::ranges::count(network.outputs(), std::string(next_prefix) + input.name, &Port::name) >
         0;
}

enum class PartForm : std::uint8_t { as_it_is, reshaped, channels_first, one_hot };

Shape row_of(const Port& port) { return sub_shape(*port.shape, 1, port.shape->rank()); }

Dims long_axes(const Shape& shape) {
  Dims dims = dims_of(shape);
  std::erase_if(dims, [](Index length) { return length <= 1; });
  return dims;
}

/// The form in which `port` can take `part`, if there is one.
std::optional<PartForm> form_for(const Port& port, const rl::ObservationPart& part) {
  if (is_floating(part.type.dtype) && !is_floating(port.dtype)) return std::nullopt;
  if (!port.shape) return PartForm::as_it_is;
  if (port.shape->rank() == 0) return std::nullopt;
  const Shape wanted = row_of(port);
  const Shape& own = part.type.shape;
  if (wanted.is_compatible(own)) return PartForm::as_it_is;
  if (long_axes(wanted) == long_axes(own) || wanted == Shape{own.size()}) return PartForm::reshaped;
  if (own.rank() == 3 && wanted.is_compatible({own[2], own[0], own[1]}))
    return PartForm::channels_first;
  Index values = 0;
  for (const rl::Categories& element : part.categories) values += element.count;
  if (values > 0 && wanted == Shape{values}) return PartForm::one_hot;
  return std::nullopt;
}

Value in_form(const Value& rows, const Port& port, const rl::ObservationPart& part) {
  switch (*form_for(port, part)) {
    case PartForm::as_it_is: return rows;
    case PartForm::channels_first: return transpose(rows, {0, 3, 1, 2});
    case PartForm::one_hot: return one_hot_vectors(rows, part.categories);
    case PartForm::reshaped: break;
  }
  Dims dims = dims_of(row_of(port));
  std::ranges::replace(dims, any_dim, 1);
  return reshape(rows, with_rows(any_dim, Shape(dims)));
}

}  // namespace

bool is_recurrent(const OnnxModel& network) {
  return std::ranges::any_of(network.inputs(), std::bind_front(is_carried, network));
}

OnnxInputs::OnnxInputs(const OnnxModel& network, const rl::EnvironmentSpec& spec)
    : parts_(parts_of(spec)) {
  std::set<std::size_t> used;
  bool is_clear = true;
  for (const Port& port : network.inputs()) {
    if (is_carried(network, port)) {
      carry(port);
      continue;
    }
    const std::optional<std::size_t> part = part_for(port);
    is_clear &= part && used.insert(*part).second;
    observed_.push_back({port, part.value_or(0)});
    if (port.shape && port.shape->rank() > 0 && (*port.shape)[0] > 0)
      fixed_rows_ = (*port.shape)[0];
  }
  if (is_clear && !observed_.empty()) return;

  std::vector<std::string> found;
  std::vector<std::string> expected;
  found.reserve(network.inputs().size());
  expected.reserve(parts_.size());
  for (const Port& port : network.inputs()) found.push_back(to_string(port));
  for (const auto& [name, type, categories] : parts_)
    expected.push_back(
        to_string(Port{name, type.dtype, with_rows(any_dim, type.shape), {"batch"}}));
  fail(
      Errc::invalid_argument,
      "the network's inputs are ({}), but \"{}\" gives ({}). Each input needs a first axis for the "
      "batch, and the shape of one of those. Where that leaves a doubt, give it that one's name "
      "with input_names. A recurrent input X needs an output next_X",
      fmt::format("{}", fmt::join(found, "; ")), spec.name,
      fmt::format("{}", fmt::join(expected, "; ")));
}

void OnnxInputs::carry(const Port& port) {
  const Shape shape = port.shape.value_or(Shape());
  const bool has_layers = shape.rank() == 3 && shape[0] != any_dim;
  const Shape row = has_layers         ? Shape{shape[0], shape[2]}
                    : shape.rank() > 0 ? row_of(port)
                                       : shape;
  if (shape.rank() < 2 || !row.is_known() || row.size() == 0 || !is_floating(port.dtype)) {
    fail(Errc::invalid_argument,
         "the recurrent input {} must be floating point, and [batch, units] or [layers, batch, "
         "units]",
         to_string(port));
  }
  carried_.push_back({port, has_layers, row});
  state_size_ += row.size();
}

std::optional<std::size_t> OnnxInputs::part_for(const Port& port) const {
  std::vector<std::size_t> fitting;
  std::optional<std::size_t> mask;
  for (std::size_t i = 0; i < parts_.size(); ++i) {
    const bool fits = form_for(port, parts_[i]).has_value();
    if (port.name == parts_[i].name) return fits ? std::optional(i) : std::nullopt;
    if (fits && parts_[i].name == rl::action_mask) {
      mask = i;
    } else if (fits) {
      fitting.push_back(i);
    }
  }
  if (mask && (fitting.empty() || port.name.find("mask") != std::string::npos)) return mask;
  return fitting.size() == 1 ? std::optional(fitting[0]) : std::nullopt;
}

std::vector<NamedValue> OnnxInputs::values(const std::vector<Value>& rows) const {
  std::vector<NamedValue> all;
  all.reserve(observed_.size() + carried_.size());
  for (const auto& [port, part] : observed_)
    all.push_back({port.name, cast(in_form(rows[part], port, parts_[part]), port.dtype)});
  for (Index end = 0; const auto& [port, has_layers, row] : carried_) {
    const Index begin = std::exchange(end, end + row.size());
    const Value own = reshape(slice(rows.back(), {{.axis = 1, .begin = begin, .end = end}}),
                              with_rows(any_dim, row));
    all.push_back({port.name, cast(has_layers ? transpose(own, {1, 0, 2}) : own, port.dtype)});
  }
  return all;
}

Value OnnxInputs::take_next_state(std::vector<NamedValue>& outputs) const {
  std::vector<Value> pieces;
  for (const auto& [port, has_layers, row] : carried_) {
    const auto output =
        std::ranges::find(outputs, std::string(next_prefix) + port.name, &NamedValue::name);
    const Value next = output->value;
    if (!next.shape().is_compatible(*port.shape)) {
      fail(Errc::invalid_argument, "the output \"{}\" is {}, unlike the input {}", output->name,
           next.type(), to_string(port));
    }
    pieces.push_back(
        cast(reshape(has_layers ? transpose(next, {1, 0, 2}) : next, {any_dim, row.size()}), f32));
    outputs.erase(output);
  }
  return pieces.empty() ? Value() : concat(pieces, 1);
}

}  // namespace troupe::detail
