#include "actors/frontends/server/model_interface.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace troupe::server {
namespace {

/// Whether some tensor could have both shapes.
bool agree(const Shape& one, const Shape& other) {
  return std::ranges::equal(one.dims(), other.dims(), [](std::int64_t a, std::int64_t b) {
    return a == b || a == any_dim || b == any_dim;
  });
}

/// Gives `tensor`, which has the shape `from`, the shape `to`. Open axes keep their lengths.
Tensor reshaped(const Tensor& tensor, const Shape& from, const Shape& to) {
  std::vector<std::int64_t> dims(to.dims().begin(), to.dims().end());
  for (int axis = 0; axis < from.rank(); ++axis) {
    if (from[axis] == any_dim) *std::ranges::find(dims, any_dim) = tensor.shape()[axis];
  }
  return tensor.reshape(Shape(dims));
}

/// Checks `declared` against the model's own `ports`, and fills in what it leaves out.
TensorConfig completed(TensorConfig declared, const std::vector<Port>& ports) {
  const auto port = std::ranges::find(ports, declared.name, &Port::name);
  if (port == ports.end()) {
    std::string all;
    for (const Port& other : ports) all += (all.empty() ? "" : "; ") + to_string(other);
    throw Error(Errc::invalid_argument,
                fmt::format("config.pbtxt has \"{}\", which is not among the model's: {}",
                            declared.name, all));
  }
  if (!declared.dtype) declared.dtype = port->dtype;
  if (!declared.shape) declared.shape = port->shape;
  const Port wanted{port->name, *declared.dtype,
                    declared.reshape ? declared.reshape : declared.shape};
  if (wanted.dtype != port->dtype ||
      (port->shape && wanted.shape && !agree(*wanted.shape, *port->shape))) {
    throw Error(Errc::invalid_argument, fmt::format("config.pbtxt has {}, but the model has {}",
                                                    to_string(wanted), to_string(*port)));
  }
  return declared;
}

}  // namespace

bool may_have_rows(const Port& port) {
  return !port.shape || (port.shape->rank() > 0 && (*port.shape)[0] == any_dim);
}

ModelInterface::ModelInterface(const ModelConfig& config, const Predictor& model)
    : max_batch_size_(config.max_batch_size),
      has_declared_inputs_(!config.inputs.empty()),
      has_declared_outputs_(!config.outputs.empty()) {
  std::vector<Port> all_inputs = model.inputs();
  all_inputs.insert(all_inputs.end(), model.optional_inputs().begin(),
                    model.optional_inputs().end());
  for (const TensorConfig& input : config.inputs) {
    if (input.is_optional && std::ranges::count(model.inputs(), input.name, &Port::name) > 0) {
      throw Error(
          Errc::invalid_argument,
          fmt::format("config.pbtxt makes \"{}\" optional, but the model needs it", input.name));
    }
    inputs_.push_back(completed(input, all_inputs));
  }
  for (const Port& port : model.inputs()) {
    if (std::ranges::count(config.inputs, port.name, &TensorConfig::name) == 0)
      inputs_.push_back(completed({port.name}, {port}));
  }
  for (const std::vector<Port>* ports : {&model.inputs(), &model.outputs()}) {
    const auto fixed = std::ranges::find_if_not(*ports, may_have_rows);
    if (max_batch_size_ == 0 || fixed == ports->end()) continue;
    throw Error(Errc::invalid_argument,
                "max_batch_size needs an open first axis, but the model has " + to_string(*fixed));
  }
  for (const TensorConfig& output : config.outputs) {
    outputs_.push_back(completed(output, model.outputs()));
    if (output.shape) shaped_outputs_.insert(output.name);
  }
  if (has_declared_outputs_) return;
  for (const Port& port : model.outputs()) outputs_.push_back(completed({port.name}, {port}));
}

std::int64_t ModelInterface::to_model(NamedTensors& inputs) const {
  std::int64_t rows = 1;
  if (!has_declared_inputs_ && max_batch_size_ == 0) return rows;  // The batcher checks the rest.
  for (const TensorConfig& input : inputs_) {
    const auto given = inputs.find(input.name);
    if (given == inputs.end() && input.is_optional) continue;
    if (given == inputs.end())
      throw Error(Errc::invalid_argument,
                  fmt::format("the input \"{}\" was not given", input.name));
    Tensor& tensor = given->second;
    if (input.shape && !agree(tensor.shape(), *input.shape)) {
      throw Error(Errc::shape_mismatch,
                  fmt::format("the input \"{}\" must have the shape {}, and not {}", input.name,
                              to_string(*input.shape), to_string(tensor.shape())));
    }
    if (max_batch_size_ > 0 && tensor.shape().rank() > 0) rows = tensor.shape()[0];
    if (max_batch_size_ > 0 && rows > max_batch_size_) {
      throw Error(Errc::invalid_argument,
                  fmt::format("the input \"{}\" has {} rows, but max_batch_size is {}", input.name,
                              rows, max_batch_size_));
    }
    if (input.shape && input.reshape) tensor = reshaped(tensor, *input.shape, *input.reshape);
  }
  return rows;
}

void ModelInterface::to_client(NamedTensors& outputs) const {
  if (!has_declared_outputs_) return;
  const NamedTensors all = std::exchange(outputs, {});
  for (const TensorConfig& output : outputs_) {
    Tensor& tensor = outputs[output.name] = all.at(output.name);
    const std::optional<Shape>& declared = output.reshape ? output.reshape : output.shape;
    if (declared && shaped_outputs_.contains(output.name) && !agree(tensor.shape(), *declared)) {
      throw Error(Errc::failed,
                  fmt::format("config.pbtxt gives the output \"{}\" the shape {}, but it is {}",
                              output.name, to_string(*declared), to_string(tensor.shape())));
    }
    if (output.shape && output.reshape) tensor = reshaped(tensor, *output.reshape, *output.shape);
  }
}

}  // namespace troupe::server
