#include "actors/jobs/serving/request_inputs.hpp"

#include "actors/jobs/serving/predictor_actor.hpp"
#include "engine/graph/ports.hpp"
#include "engine/tensor/storage.hpp"
#include "kernels/core/bytes.hpp"

namespace troupe::detail {
namespace {

/// An input or output that does not leave `axis` open, or null. An output of unknown rank passes.
const Port* port_without_open_axis(const Predictor& model, int axis) {
  const auto is_open = [axis](const Port& port) {
    return port.shape && port.shape->rank() > axis && (*port.shape)[axis] == any_dim;
  };
  for (const Port& port : model.inputs()) {
    if (!is_open(port)) return &port;
  }
  for (const Port& port : model.outputs()) {
    if (port.shape && !is_open(port)) return &port;
  }
  return nullptr;
}

/// Whether an axis after the first is named as the batch, as in `[time, batch, features]`. A row of
/// the first axis is then not an example.
bool has_later_batch_axis(const Port& port) {
  const auto named = std::ranges::find_if(
      port.axis_names, [](const std::string& name) { return name.starts_with("batch"); });
  return named != port.axis_names.end() && named != port.axis_names.begin();
}

Shape shape_of_row(const Tensor& tensor, int axis) {
  Dims dims = dims_of(tensor.shape());
  dims.erase(dims.begin() + axis);
  return Shape(dims);
}

Tensor as_one_row(const Tensor& example, int axis) {
  Dims dims = dims_of(example.shape());
  dims.insert(dims.begin() + std::min(axis, example.shape().rank()), 1);
  return example.reshape(Shape(dims));
}

/// The bytes of rows `[first, first + count)` along `axis`, at one index of the axes before it.
std::span<const std::byte> bytes_of_rows(const Tensor& tensor, int axis, Index outer, Index first,
                                         Index count) {
  const Shape& shape = tensor.shape();
  const Index row_bytes =
      TensorType{tensor.dtype(), sub_shape(shape, axis + 1, shape.rank())}.bytes();
  return tensor.bytes().subspan(((outer * shape[axis]) + first) * row_bytes, count * row_bytes);
}

/// A tensor of the type of `like`, but with `rows` along `axis`. For each index `outer` of the axes
/// before `axis`, `copy(outer, to)` must write all the rows at `to`, and return where they end.
template <class Copy>
Tensor gather_rows(const Tensor& like, int axis, Index rows, Copy copy) {
  Tensor result = allocate_tensor({like.dtype(), with_dim(like.shape(), axis, rows)});
  auto* to = static_cast<std::byte*>(mutable_data(result));
  const Index count = result.size() > 0 ? sub_shape(like.shape(), 0, axis).size() : 0;
  for (Index outer = 0; outer < count; ++outer) to = copy(outer, to);
  return result;
}

}  // namespace

ModelVersion::ModelVersion(Predictor served, std::optional<int> batch_axis)
    : predictor(std::move(served)), joins_requests(batch_axis.has_value()), row_axis(batch_axis) {
  const std::vector<Port>& inputs = predictor.inputs();
  if (!batch_axis) {
    if (!inputs.empty() && port_without_open_axis(predictor, 0) == nullptr &&
        std::ranges::none_of(inputs, has_later_batch_axis))
      row_axis = 0;
    return;
  }
  if (*batch_axis < 0) fail(Errc::invalid_argument, "the batch axis cannot be {}", *batch_axis);
  if (inputs.empty()) fail(Errc::invalid_argument, "a model with no input has no batch axis");
  if (const Port* port = port_without_open_axis(predictor, *batch_axis)) {
    fail(Errc::invalid_argument,
         "the batch axis {} must be open in every input and output, but the model has {}",
         *batch_axis, to_string(*port));
  }
}

RequestInputs::RequestInputs(std::shared_ptr<ModelVersion> model, const NamedTensors& given)
    : version(std::move(model)),
      tensors(in_port_order(version->predictor.inputs(), given)),
      bytes(total_bytes(tensors)) {
  const std::vector<Port>& ports = version->predictor.inputs();
  const std::optional<int> axis = version->row_axis;
  is_example = axis && tensors[0].shape().rank() + 1 == ports[0].shape.value_or(Shape()).rank();
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (axis && is_example) tensors[i] = as_one_row(tensors[i], *axis);
    require_fit(ports[i], tensors[i].type());
  }
  if (!axis) return;
  rows = tensors[0].shape()[*axis];
  runs_alone = !version->joins_requests || rows == 0 || !have_rows(tensors, *axis, rows);
}

bool RequestInputs::can_join(const RequestInputs& other) const {
  if (runs_alone || other.runs_alone || version != other.version) return false;
  const auto other_axes = [axis = version->row_axis.value_or(0)](const Tensor& input) {
    return with_dim(input.shape(), axis, 0);
  };
  return std::ranges::equal(tensors, other.tensors, {}, other_axes, other_axes);
}

std::vector<Tensor> RequestInputs::rows_of(const std::vector<Tensor>& outputs,
                                           std::int64_t first_row) const {
  const int axis = version->row_axis.value_or(0);
  std::vector<Tensor> own;
  own.reserve(outputs.size());
  for (const Tensor& output : outputs) {
    const auto copy = [&](Index outer, std::byte* to) {
      return kernels::copy_bytes(bytes_of_rows(output, axis, outer, first_row, rows), to);
    };
    own.push_back(axis == 0 ? output.rows(first_row, first_row + rows)
                            : gather_rows(output, axis, rows, copy));
  }
  return own;
}

NamedTensors RequestInputs::answer_from(std::vector<Tensor> outputs) const {
  const int axis = version->row_axis.value_or(0);
  for (Tensor& output : outputs) {
    if (is_example && have_rows({&output, 1}, axis, 1))
      output = output.reshape(shape_of_row(output, axis));
  }
  return by_name(version->predictor.outputs(), std::move(outputs));
}

std::vector<Tensor> joined_inputs(std::span<const RequestInputs* const> requests) {
  std::vector<Tensor> joined = requests[0]->tensors;
  if (requests.size() == 1) return joined;
  const int axis = requests[0]->version->row_axis.value_or(0);
  Index rows = 0;
  for (const RequestInputs* request : requests) rows += request->rows;
  for (std::size_t i = 0; i < joined.size(); ++i) {
    joined[i] = gather_rows(joined[i], axis, rows, [&](Index outer, std::byte* to) {
      for (const RequestInputs* request : requests)
        to = kernels::copy_bytes(bytes_of_rows(request->tensors[i], axis, outer, 0, request->rows),
                                 to);
      return to;
    });
  }
  return joined;
}

bool have_rows(std::span<const Tensor> tensors, int axis, std::int64_t rows) {
  return std::ranges::all_of(tensors, [&](const Tensor& tensor) {
    return tensor.shape().rank() > axis && tensor.shape()[axis] == rows;
  });
}

}  // namespace troupe::detail
