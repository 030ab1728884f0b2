#include "actors/jobs/serving/joining.hpp"

#include "engine/tensor/fail.hpp"
#include "engine/tensor/shapes.hpp"
#include "engine/tensor/storage.hpp"
#include "kernels/core/bytes.hpp"
#include "kernels/cpu/indexing.hpp"

namespace troupe::detail {
namespace {

/// The block of a tensor that starts at position `row` of `axis`, and at 0 on the other axes.
struct BlockStart {
  const Tensor& tensor;
  int axis = 0;
  Index row = 0;

  Index byte_offset() const {
    return row * strides(tensor.shape())[axis] * size_of(tensor.dtype());
  }
};

void copy_block(const Shape& block, const BlockStart& from, const BlockStart& to) {
  if (block.size() == 0) return;
  const kernels::Walk<2> walk(block.dims(),
                              {strides(from.tensor.shape()), strides(to.tensor.shape())});
  kernels::copy_strided(from.tensor.dtype(), walk, from.tensor.bytes().data() + from.byte_offset(),
                        kernels::advance(mutable_data(to.tensor), to.byte_offset()),
                        {0, block.size()});
}

}  // namespace

void BatchExtent::add(const RequestInputs& request) {
  rows += request.rows;
  length = std::max(length, request.length);
  filled += static_cast<double>(request.rows) * static_cast<double>(request.length);
}

double BatchExtent::padding_share() const {
  return 1 - (filled / (static_cast<double>(rows) * static_cast<double>(length)));
}

std::vector<Tensor> joined_inputs(std::span<const RequestInputs* const> requests) {
  std::vector<Tensor> joined = requests[0]->tensors;
  std::ranges::copy(requests[0]->optional_tensors, std::back_inserter(joined));
  if (requests.size() == 1) return joined;
  const ModelVersion& version = *requests[0]->version;
  BatchExtent extent;
  for (const RequestInputs* request : requests) extent.add(*request);
  for (std::size_t i = 0; i < joined.size(); ++i) {
    const int axis = version.batch_axes.inputs[i];
    TensorType type{joined[i].dtype(), with_dim(joined[i].shape(), axis, extent.rows)};
    const int padded = version.padded_axes[i];
    if (padded >= 0) type.shape = with_dim(type.shape, padded, extent.length);
    joined[i] = padded >= 0 ? Tensor::full(type, version.fills[i]) : allocate_tensor(type);
    for (Index row = 0; const RequestInputs* request : requests) {
      const Tensor& part = request->tensors[i];
      copy_block(part.shape(), {part}, {joined[i], axis, std::exchange(row, row + request->rows)});
    }
  }
  return joined;
}

bool can_divide(const ModelVersion& version, std::span<const Tensor> outputs, std::int64_t rows) {
  return std::ranges::equal(outputs, version.batch_axes.outputs,
                            [rows](const Tensor& output, int axis) {
                              return output.shape().rank() > axis && output.shape()[axis] == rows;
                            });
}

std::vector<Tensor> own_outputs(const RequestInputs& request, std::span<const Tensor> outputs,
                                std::int64_t first_row) {
  const ModelVersion& version = *request.version;
  const std::vector<Shape> trimmed = version.output_shapes
                                         ? version.output_shapes->for_inputs(request.tensors)
                                         : std::vector<Shape>();
  std::vector<Tensor> own;
  own.reserve(outputs.size());
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const Tensor& output = outputs[i];
    const int axis = version.batch_axes.outputs[i];
    const Shape whole = with_dim(output.shape(), axis, request.rows);
    const Shape& shape = trimmed.empty() ? whole : trimmed[i];
    if (!shape.is_known() || !std::ranges::equal(shape.dims(), whole.dims(), std::less_equal())) {
      fail(Errc::shape_mismatch,
           "the output \"{}\" would be {} without padding, which is not a part of the padded {}",
           version.predictor.outputs()[i].name, shape, whole);
    }
    if (axis == 0 && shape == whole) {
      own.push_back(output.rows(first_row, first_row + request.rows));
    } else {
      own.push_back(allocate_tensor({output.dtype(), shape}));
      copy_block(shape, {output, axis, first_row}, {own.back()});
    }
  }
  return own;
}

}  // namespace troupe::detail
