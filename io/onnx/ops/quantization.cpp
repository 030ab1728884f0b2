#include "engine/ops/internal.hpp"
#include "io/onnx/layout.hpp"
#include "io/onnx/ops/convolution.hpp"

// Quantized ops give the results that the standard defines, but are computed in floating point.

namespace troupe::detail::onnx {
namespace {

/// A scale or a zero point of `x`, shaped to broadcast.
Value broadcast_parameter(const Call& call, const Value& x, const Value& parameter) {
  const bool has_axis = x.rank() > 1 || call.find("axis") != nullptr;
  if (parameter.shape().size() == 1 || (!has_axis && !parameter.shape().is_known()))
    return reshape(parameter, {});
  const int axis = call.axis(1, x.rank());
  const Index block = call.integer("block_size", 0);
  if (block <= 0) return along_axis(parameter, axis, x.rank());
  return gather(parameter, positions_below(size_along(x, axis), x) / block, axis);
}

Value saturated(const Value& steps, const Value& zero) {
  const Value y = apply_unary(kernels::Unary::round, steps) + cast(zero, steps.dtype());
  return cast(y, zero.dtype());
}

Results quantized(const Call& call) {
  const Value x = cast(call[0], call[1].dtype());
  const Value zero = call.has(2) ? broadcast_parameter(call, x, call[2]) : filled(x, u8, {}, 0);
  return {saturated(x / broadcast_parameter(call, x, call[1]), zero)};
}

Results dequantized(const Call& call) {
  Value x = cast(call[0], i32);
  if (call.has(2)) x = x - cast(broadcast_parameter(call, x, call[2]), i32);
  return {cast(x, call[1].dtype()) * broadcast_parameter(call, x, call[1])};
}

Results quantized_by_range(const Call& call) {
  const Value low = minimum(min(call[0]), 0);
  const Value width = maximum(max(call[0]), 0) - low;
  const Value scale = where(equal(width, 0), 1, width / 255);
  const Value zero = cast(apply_unary(kernels::Unary::round, -low / scale), u8);
  return {saturated(call[0] / scale, zero), scale, zero};
}

/// A scale or a zero point, shaped to broadcast. It may be one number, a vector with a number for
/// each position of `axis`, or already of the right shape.
Value parameter_along(const Value& parameter, int axis, int rank) {
  if (parameter.shape().size() == 1) return reshape(parameter, {});
  return parameter.rank() == 1 ? along_axis(parameter, axis, rank) : parameter;
}

/// An operand minus its zero point. The result is f64, in which sums of products of bytes are
/// exact.
Value centred(const Call& call, std::size_t operand, std::size_t zero, int axis) {
  const Value x = cast(call[operand], f64);
  return call.has(zero) ? x - cast(parameter_along(call[zero], axis, x.rank()), f64) : x;
}

Results quantized_product(const Call& call) {
  const Value total = matmul(centred(call, 0, 2, -2), centred(call, 3, 5, -1));
  const Value scale = parameter_along(call[1], -2, 2) * parameter_along(call[4], -1, 2) / call[6];
  return {saturated(cast(total, scale.dtype()) * scale, call[7])};
}

Results quantized_convolution(const Call& call) {
  const Value total = convolved(call, centred(call, 0, 2, 1), centred(call, 3, 5, 0),
                                call.has(8) ? cast(call[8], f64) : Value());
  const Value scale = call[1] * parameter_along(call[4], 1, total.rank()) / call[6];
  return {saturated(cast(total, scale.dtype()) * scale, call[7])};
}

}  // namespace

void add_quantization(Converters& all) {
  all["ConvInteger"] = {
      [](const Call& call) -> Results {
        return {cast(convolved(call, centred(call, 0, 2, 1), centred(call, 1, 3, 0), {}), i32)};
      },
      convolution_attributes};
  all["DequantizeLinear"] = {dequantized, "axis block_size", 1};
  all["DynamicQuantizeLinear"] = {quantized_by_range};
  all["MatMulInteger"] = {[](const Call& call) -> Results {
    return {cast(matmul(centred(call, 0, 2, -2), centred(call, 1, 3, -1)), i32)};
  }};
  all["QLinearConv"] = {quantized_convolution, convolution_attributes, 0};
  all["QLinearMatMul"] = {quantized_product, "", 0};
  all["QuantizeLinear"] = {quantized, "axis block_size saturate", 1};
}

}  // namespace troupe::detail::onnx
