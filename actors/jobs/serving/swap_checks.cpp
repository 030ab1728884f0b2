#include "actors/jobs/serving/swap_checks.hpp"

#include <cmath>

#include "actors/jobs/serving/predictor_actor.hpp"
#include "engine/tensor/storage.hpp"

namespace troupe::detail {
namespace {

constexpr std::int64_t max_samples = 8;
constexpr std::int64_t max_sample_bytes =
    4 << 20;  // For all samples. One is kept even if it is larger.
constexpr std::int64_t requests_per_sample = 64;

[[noreturn]] void refuse_swap(const std::string& reason) {
  fail(Errc::invalid_argument,
       "the new model cannot serve the present clients: {}. Force the swap if that is intended",
       reason);
}

const Port* port_named(const std::vector<Port>& ports, const std::string& name) {
  const auto found = std::ranges::find(ports, name, &Port::name);
  return found != ports.end() ? &*found : nullptr;
}

bool takes_all_of(const Port& next, const Port& present) {
  const auto covers = [](Index wide, Index narrow) { return wide == any_dim || wide == narrow; };
  return next.dtype == present.dtype &&
         (!next.shape ||
          (present.shape && std::ranges::equal(next.shape->dims(), present.shape->dims(), covers)));
}

bool could_be_alike(const Port& a, const Port& b) {
  return a.dtype == b.dtype &&
         (!a.shape || !b.shape || std::ranges::equal(a.shape->dims(), b.shape->dims(), dims_agree));
}

void require_like_output(const Port& present, const Port& next) {
  if (!could_be_alike(present, next))
    refuse_swap(fmt::format("it gives {} in place of {}", to_string(next), to_string(present)));
}

/// `next` must have the inputs of `present`.
void require_same_examples(const ModelVersion& present, const ModelVersion& next) {
  const std::vector<Port>& ports = next.predictor.inputs();
  for (std::size_t i = 0; const Port& input : present.predictor.inputs()) {
    const int axis = present.example_axes.inputs[i++];
    const std::vector<int>& axes = next.example_axes.inputs;
    if (axes.empty() || axes[port_named(ports, input.name) - ports.data()] != axis) {
      refuse_swap(
          fmt::format("it does not take one example without axis {} of \"{}\"", axis, input.name));
    }
  }
}

/// Which elements are finite. The result is empty if all of them are.
std::vector<bool> finite_elements(const Tensor& tensor) {
  std::vector<bool> finite;
  visit_dtype(tensor.dtype(), [&]<class T>(T) {
    if constexpr (is_floating(dtype_of<T>)) {
      const std::span<const T> values = tensor.values<T>();
      if (std::ranges::all_of(values, [](T value) { return std::isfinite(value); })) return;
      for (const T value : values) finite.push_back(std::isfinite(value));
    }
  });
  return finite;
}

}  // namespace

void require_same_interface(const ModelVersion& present, const ModelVersion& next) {
  for (const Port& input : present.predictor.inputs()) {
    const Port* other = port_named(next.predictor.inputs(), input.name);
    if (other == nullptr) refuse_swap("it does not take " + to_string(input));
    if (!takes_all_of(*other, input))
      refuse_swap(fmt::format("it takes {} in place of {}", to_string(*other), to_string(input)));
  }
  for (const Port& input : next.predictor.inputs()) {
    if (port_named(present.predictor.inputs(), input.name) == nullptr)
      refuse_swap("it also needs " + to_string(input));
  }
  for (const Port& output : present.predictor.outputs()) {
    const Port* other = port_named(next.predictor.outputs(), output.name);
    if (other == nullptr) refuse_swap("it does not give " + to_string(output));
    require_like_output(output, *other);
  }
  if (present.has_served_example) require_same_examples(present, next);
}

ServedRequest::ServedRequest(const RequestInputs& request, const std::vector<Tensor>& outputs)
    : bytes_(request.bytes) {
  const Predictor& model = request.version->predictor;
  std::vector<Tensor> copies = request.tensors;
  for (Tensor& input : copies)
    input = copy_to_tensor(input.type(), input.bytes().data(), nullptr, {});
  inputs_ = by_name(model.inputs(), std::move(copies));
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (std::vector<bool> finite = finite_elements(outputs[i]); !finite.empty())
      finite_.emplace(model.outputs()[i].name, std::move(finite));
  }
}

void ServedRequest::require_usable(const ModelVersion& present, const NamedTensors& answer) const {
  for (const Port& port : present.predictor.outputs()) {
    const Tensor& output = answer.at(port.name);
    require_like_output(port,
                        {.name = port.name, .dtype = output.dtype(), .shape = output.shape()});
    const std::vector<bool> now = finite_elements(output);
    const auto before = finite_.find(port.name);
    // Elements cannot be paired if the outputs differ in size.
    if (before != finite_.end() && before->second.size() != now.size()) continue;
    for (std::size_t i = 0; i < now.size(); ++i) {
      if (now[i] || (before != finite_.end() && !before->second[i])) continue;
      refuse_swap(fmt::format(
          "its \"{}\" has NaN or infinity where the present model gave a number", port.name));
    }
  }
}

void RequestSamples::offer(const RequestInputs& request,
                           const std::vector<Tensor>& outputs) noexcept {
  if (!request.optional_tensors.empty()) return;
  ++offered_;
  if (offered_ > max_samples && offered_ % requests_per_sample != 0) return;
  try {
    kept_.push_back(std::make_shared<const ServedRequest>(request, outputs));
  } catch (...) {
    return;
  }
  std::int64_t bytes = 0;
  for (const auto& sample : kept_) bytes += sample->bytes();
  while (std::ssize(kept_) > max_samples || (kept_.size() > 1 && bytes > max_sample_bytes)) {
    bytes -= kept_.front()->bytes();
    kept_.pop_front();
  }
}

void RequestSamples::clear() noexcept {
  kept_.clear();
  offered_ = 0;
}

}  // namespace troupe::detail
