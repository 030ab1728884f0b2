#include "actors/jobs/serving/model_version.hpp"

#include "actors/jobs/serving/predictor_actor.hpp"
#include "engine/graph/ports.hpp"

namespace troupe::detail {
namespace {

constexpr const char* rank_is_open = "only a run can tell the rank of some input or output";

bool is_open(const Port& port, int axis) {
  return port.shape && axis >= 0 && axis < port.shape->rank() && (*port.shape)[axis] == any_dim;
}

/// An input or output that does not leave `axis` open, or null. An output of unknown rank passes.
const Port* port_without_open_axis(const Predictor& model, int axis) {
  for (const Port& port : model.inputs()) {
    if (!is_open(port, axis)) return &port;
  }
  for (const Port& port : model.outputs()) {
    if (port.shape && !is_open(port, axis)) return &port;
  }
  return nullptr;
}

RowAxes in_every_port(const Predictor& model, int axis) {
  return {std::vector(model.inputs().size(), axis), std::vector(model.outputs().size(), axis)};
}

RowAxes declared_axes(const Predictor& model, int axis) {
  if (axis < 0) fail(Errc::invalid_argument, "the batch axis cannot be {}", axis);
  if (model.inputs().empty())
    fail(Errc::invalid_argument, "a model with no input has no batch axis");
  if (const Port* port = port_without_open_axis(model, axis)) {
    fail(Errc::invalid_argument,
         "the batch axis {} must be open in every input and output, but the model has {}", axis,
         to_string(*port));
  }
  return in_every_port(model, axis);
}

/// The first axis whose name starts with "batch", or -1.
int axis_named_batch(const Port& port) {
  const auto named = std::ranges::find_if(
      port.axis_names, [](const std::string& name) { return name.starts_with("batch"); });
  return named != port.axis_names.end() ? static_cast<int>(named - port.axis_names.begin()) : -1;
}

// A client's idea of one example comes from the model's names, which a graph that happens to keep
// some other axis apart does not overrule.
RowAxes axes_of_example(const Predictor& model, const RowAxes& found) {
  const auto last_named = std::ranges::max_element(model.inputs(), {}, axis_named_batch);
  if (last_named == model.inputs().end() || port_without_open_axis(model, 0) != nullptr)
    return found;
  const int named = axis_named_batch(*last_named);
  return named == 0 || (named < 0 && found.inputs.empty()) ? in_every_port(model, 0) : found;
}

}  // namespace

ModelVersion::ModelVersion(Predictor served, const BatcherOptions& options)
    : predictor(std::move(served)),
      is_axis_declared(options.batch_axis.has_value()),
      padded_axes(predictor.inputs().size(), -1),
      fills(padded_axes.size()) {
  const std::vector<Port>& inputs = predictor.inputs();
  const BatchPadding& padding = options.padding;
  for (const auto& [name, fill] : padding.fill) {
    const Port& port = find_port(inputs, name);
    if (!is_open(port, padding.axis) || options.batch_axis == padding.axis) {
      fail(Errc::invalid_argument,
           "axis {} of {} cannot be padded: it must be open, and must not be the batch axis",
           padding.axis, to_string(port));
    }
    padded_axes[&port - inputs.data()] = padding.axis;
    fills[&port - inputs.data()] = fill;
  }

  const Signature& signature = PredictorActor::of(predictor).signature;
  const bool has_graph = !signature.inputs.empty() || inputs.empty();
  if (options.batch_axis) {
    example_axes = batch_axes = declared_axes(predictor, *options.batch_axis);
  } else {
    AxisSearch search = has_graph ? find_row_axes(signature, inputs, padded_axes)
                                  : AxisSearch{.obstacle = rank_is_open};
    batch_axes = std::move(search.axes);
    obstacle = std::move(search.obstacle);
    example_axes = axes_of_example(predictor, batch_axes);
  }
  if (!joins_requests() || padding.fill.empty()) return;
  if (!has_graph) fail(Errc::invalid_argument, "answers cannot be trimmed: {}", rank_is_open);
  output_shapes.emplace(signature, batch_axes, padded_axes);
}

BatchAxes ModelVersion::describe_batch_axes() const {
  BatchAxes axes{.obstacle = obstacle};
  for (std::size_t i = 0; i < batch_axes.inputs.size(); ++i)
    axes.inputs[predictor.inputs()[i].name] = batch_axes.inputs[i];
  for (std::size_t i = 0; i < batch_axes.outputs.size(); ++i)
    axes.outputs[predictor.outputs()[i].name] = batch_axes.outputs[i];
  return axes;
}

}  // namespace troupe::detail
