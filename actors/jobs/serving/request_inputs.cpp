#include "actors/jobs/serving/request_inputs.hpp"

#include "actors/jobs/serving/predictor_actor.hpp"
#include "engine/graph/ports.hpp"
#include "engine/tensor/storage.hpp"

namespace troupe::detail {
namespace {

Tensor as_one_row(const Tensor& example, int axis) {
  Lengths lengths(example.shape());
  lengths.insert(std::min(axis, example.shape().rank()), 1);
  return example.reshape(Shape(lengths));
}

/// The length that all the tensors have along their `axes`, or 0 if they differ. An axis of -1
/// leaves its tensor out, and the length is 1 if that leaves none.
Index common_length(std::span<const Tensor> tensors, std::span<const int> axes) {
  std::optional<Index> common;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (axes[i] < 0) continue;
    const Index length = tensors[i].shape()[axes[i]];
    if (common.value_or(length) != length) return 0;
    common = length;
  }
  return common.value_or(1);
}

}  // namespace

RequestInputs::RequestInputs(std::shared_ptr<ModelVersion> model, const NamedTensors& given)
    : version(std::move(model)),
      tensors(
          in_port_order(version->predictor.inputs(), given, version->predictor.optional_inputs())) {
  const std::vector<Port>& ports = version->predictor.inputs();
  for (const Tensor& tensor : tensors) bytes += tensor ? tensor.type().bytes() : 0;
  optional_tensors.assign(tensors.begin() + std::ssize(ports), tensors.end());
  tensors.resize(ports.size());
  const std::vector<int>& example_axes = version->example_axes.inputs;
  is_example = !example_axes.empty() &&
               tensors[0].shape().rank() + 1 == ports[0].shape.value_or(Shape()).rank();
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (is_example) tensors[i] = as_one_row(tensors[i], example_axes[i]);
    require_fit(ports[i], tensors[i].type());
  }
  const std::vector<int>& axes =
      version->joins_requests() ? version->batch_axes.inputs : example_axes;
  if (!axes.empty()) rows = tensors[0].shape()[axes[0]];
  if (!version->joins_requests() || !optional_tensors.empty()) return;

  // Inputs with different numbers of rows may rely on broadcasting, which joining would break. What
  // the graph shows of a model holds only for inputs that are not empty.
  length = common_length(tensors, version->padded_axes);
  const bool relies_on_graph = !version->is_axis_declared || version->output_shapes;
  const auto is_empty = [](const Tensor& input) { return input.size() == 0; };
  runs_alone = common_length(tensors, axes) == 0 || length == 0 ||
               (relies_on_graph && std::ranges::any_of(tensors, is_empty));
}

bool RequestInputs::can_join(const RequestInputs& other) const {
  if (runs_alone || other.runs_alone || version != other.version) return false;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const Shape& shape = tensors[i].shape();
    for (int axis = 0; axis < shape.rank(); ++axis) {
      const bool may_differ =
          axis == version->batch_axes.inputs[i] || axis == version->padded_axes[i];
      if (!may_differ && shape[axis] != other.tensors[i].shape()[axis]) return false;
    }
  }
  return true;
}

NamedTensors RequestInputs::answer_from(std::vector<Tensor> outputs) const {
  for (std::size_t i = 0; is_example && i < outputs.size(); ++i) {
    const int axis = version->example_axes.outputs[i];
    if (outputs[i].shape().rank() <= axis || outputs[i].shape()[axis] != 1) continue;
    Lengths lengths(outputs[i].shape());
    lengths.erase(axis);
    outputs[i] = outputs[i].reshape(Shape(lengths));
  }
  return by_name(version->predictor.outputs(), std::move(outputs));
}

}  // namespace troupe::detail
