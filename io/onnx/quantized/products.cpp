#include "engine/graph/node.hpp"
#include "engine/ops/half.hpp"
#include "io/onnx/layout.hpp"
#include "io/onnx/ops/convolution.hpp"
#include "io/onnx/ops/window.hpp"
#include "io/onnx/quantized/quantized.hpp"

// Matrix products and convolutions on levels. A form that has no kernel, such as a zero point for
// each row or a window of three axes, is computed in f64, where sums of products of bytes are
// exact.
namespace troupe::detail::onnx {
namespace {

/// A scale or a zero point, shaped to broadcast. It may be a scalar, a vector with a number for
/// each position of `axis`, or already of the right shape.
Value parameter_along(const Value& parameter, int axis, int rank) {
  return parameter.rank() == 1 ? along_axis(parameter, axis, rank) : parameter;
}

Value centred(const Value& levels, const Value& zero, int axis) {
  return cast(levels, f64) - cast(parameter_along(zero, axis, levels.rank()), f64);
}

Value as_sums(const Value& exact) { return cast(cast(exact, i64), i32); }

/// `product` is as a MatMul's or a Conv's operands are, and has no window.
bool has_kernel(const IntegerProduct& product) {
  return product.a_zero.rank() == 0 && product.b_zero.rank() <= 1 &&
         (!product.scale || product.scale.rank() <= 1);
}

/// Whether that many products of any levels fit in i32. ONNX lets its integer operators wrap, but a
/// product of dequantized values is one of reals.
bool cannot_wrap(Index depth) {
  return depth >= 0 && depth <= std::numeric_limits<std::int32_t>::max() / (255 * 255);
}

Value integer_matmul(IntegerProduct product) {
  for (Value* parameter : {&product.b_zero, &product.scale}) {
    if (*parameter && parameter->rank() == 2 && parameter->shape()[0] == 1 && product.a.rank() > 1)
      *parameter = squeeze(*parameter, 0);
  }
  if (!has_kernel(product)) {
    const Value sums = as_sums(
        matmul(centred(product.a, product.a_zero, -2), centred(product.b, product.b_zero, -1)));
    return product.scale ? cast(sums, f32) * product.scale : sums;
  }
  const bool is_row = product.a.rank() == 1;
  const bool is_column = product.b.rank() == 1;
  if (is_row) product.a = unsqueeze(product.a, 0);
  if (is_column) product.b = unsqueeze(product.b, 1);
  const Value y = is_row ? squeeze(apply(product), -2) : apply(product);
  return is_column ? squeeze(y, -1) : y;
}

/// The result is channels-last. It is null if the convolution has no kernel.
Value integer_convolution(const Call& call, IntegerProduct product) {
  const Shape filter = product.b.shape();
  if (!has_kernel(product) || filter.size() <= 0 || filter.rank() < 3 || filter.rank() > 4)
    return {};
  IntegerWindow& window = product.window.emplace(IntegerWindow{.groups = call.integer("group", 1)});
  require(window.groups > 0 && window.groups <= filter[0], "its groups must divide the filters");
  // Padding that depends on the run is added here.
  Sizes before(filter.rank());
  Sizes after(filter.rank());
  for (int i = 0; const PaddedSlide& slide :
                  slides_of(call, product.a, dims_of(sub_shape(filter, 2, filter.rank())))) {
    const bool is_fixed = slide.before.is_number() && slide.after.is_number();
    window.stride.at(i) = slide.stride;
    window.dilation.at(i) = slide.dilation;
    window.before.at(i) = is_fixed ? slide.before.number() : slide.even_padding();
    window.after.at(i) = is_fixed ? slide.after.number() : slide.even_padding();
    before[i + 1] = slide.before - window.before.at(i);
    after[i + 1] = slide.after - window.after.at(i);
    ++i;
  }
  product.a = move_axis(product.a, 1, -1);
  if (const Sizes none(filter.rank()); before != none || after != none) {
    const Tensor zero = call.known(product.a_zero);
    if (!zero) return {};
    product.a = pad_by(product.a, before, after, as_scalar(zero));
  }
  product.b = move_axis(move_axis(product.b, 1, -1), 0, -1);
  if (filter.rank() == 4) return apply(product);
  // A line is taken for a column, since the kernel divides rows among threads.
  product.a = unsqueeze(product.a, 2);
  product.b = unsqueeze(product.b, 1);
  return squeeze(apply(product), 2);
}

/// The result is channels-first.
Value any_integer_convolution(const Call& call, const IntegerProduct& product) {
  if (const Value y = integer_convolution(call, product)) return move_axis(y, -1, 1);
  const Value sums = as_sums(convolved(call, centred(product.a, product.a_zero, 1),
                                       centred(product.b, product.b_zero, 0),
                                       product.bias ? cast(product.bias, f64) : Value()));
  return product.scale ? cast(sums, f32) * parameter_along(product.scale, 1, sums.rank()) : sums;
}

/// The product of the node's operands `a` and `b`, whose zero points may be left out.
IntegerProduct operands_of(const Call& call, std::size_t a, std::size_t a_zero, std::size_t b,
                           std::size_t b_zero) {
  const auto zero_of = [&](std::size_t levels, std::size_t zero) {
    if (!is_byte(call[levels].dtype()))
      fail(Errc::type_mismatch, "it takes i8 or u8, not {}", call[levels].type());
    return call.has(zero) ? as_parameter(call[zero]) : call.full({call[levels].dtype(), {}}, 0);
  };
  return {call[a], zero_of(a, a_zero), call[b], zero_of(b, b_zero)};
}

Value scale_operand(const Call& call, std::size_t operand) {
  return cast(as_parameter(call[operand]), f32);
}

/// `y` with the node's operands `scale` and `scale + 1` as its scale and zero point.
Value requantized(const Call& call, const Value& y, std::size_t scale) {
  const Value zero = as_parameter(call[scale + 1]);
  if (!is_byte(zero.dtype())) fail(Errc::type_mismatch, "its result cannot be {}", zero.dtype());
  return quantized(call, y, scale_operand(call, scale), zero, LevelRange::of(zero.dtype()));
}

Value scaled_matmul(IntegerProduct product, const Value& a_scale, const Value& b_scale) {
  product.scale = parameter_along(a_scale, -2, 2) * b_scale;
  return integer_matmul(product);
}

Results linear_matmul(const Call& call) {
  const Value y =
      scaled_matmul(operands_of(call, 0, 2, 3, 5), scale_operand(call, 1), scale_operand(call, 4));
  return {requantized(call, y, 6)};
}

Results linear_convolution(const Call& call) {
  const bool is_last = call.integer("channels_last", 0) != 0;
  IntegerProduct product = operands_of(call, 0, 2, 3, 5);
  if (is_last) product.a = move_axis(product.a, -1, 1);
  product.scale = scale_operand(call, 1) * scale_operand(call, 4);
  if (call.has(8)) product.bias = call[8];
  const Value y = requantized(call, any_integer_convolution(call, product), 6);
  return {is_last ? move_axis(y, 1, -1) : y};
}

Results quantized_gemm(const Call& call) {
  IntegerProduct product = operands_of(call, 0, 2, 3, 5);
  require(product.a.rank() == 2 && product.b.rank() == 2, "it takes matrices");
  if (call.integer("transA", 0) != 0) product.a = move_axis(product.a, 0, 1);
  if (call.integer("transB", 0) != 0) product.b = move_axis(product.b, 0, 1);
  product.scale = scale_operand(call, 1) * call.real("alpha", 1) * scale_operand(call, 4);
  const bool is_for_columns =
      call.has(6) && has_kernel(product) && call[6].shape() == Shape{product.b.shape()[1]};
  if (is_for_columns) product.bias = call[6];
  Value y = integer_matmul(product);
  if (call.has(6) && !is_for_columns) y = y + (cast(call[6], f32) * product.scale);
  return {call.has(7) ? requantized(call, y, 7) : y};
}

Results matmul_to_float(const Call& call) {
  IntegerProduct product = operands_of(call, 0, 4, 1, 5);
  // Either scale may be the one for each column.
  product.scale = scale_operand(call, 2) * scale_operand(call, 3);
  const Value y = integer_matmul(product);
  return {rounded(call.has(6) ? y + cast(call[6], f32) : y, call[2].dtype())};
}

Results dynamic_matmul(const Call& call) {
  const Quantized a = quantized_by_range(call[0]);
  const Quantized b = quantized_operand(call, call[1], 2, 3, 0);
  const Value y = scaled_matmul({a.levels, a.zero, b.levels, b.zero}, a.scale, b.scale);
  return {call.has(4) ? y + call[4] : y};
}

}  // namespace

Value quantized_matmul(const Value& a, const Value& b, MatmulOptions options) {
  if (is_half(b.dtype()) && a.dtype() == b.dtype())
    return rounded(quantized_matmul(widened(a), widened(b), options), a.dtype());
  std::optional<Quantized> right = levels_behind(b);
  if (!right || a.rank() == 0 || b.rank() < 2) return {};
  const std::optional<Quantized> left = levels_behind(a);
  const auto turned = [](const Value& x, bool is_transposed) {
    return is_transposed && x.rank() > 1 ? move_axis(x, -1, -2) : x;
  };
  if (left && left->is_per_tensor() && cannot_wrap(b.shape()[options.transpose_b ? -1 : -2]) &&
      right->is_per(b.rank() - (options.transpose_b ? 2 : 1))) {
    return scaled_matmul({turned(left->levels, options.transpose_a), left->zero,
                          turned(right->levels, options.transpose_b), right->zero},
                         left->scale, right->scale);
  }
  return weight_product(turned(a, options.transpose_a), *right, {options.transpose_b});
}

Value quantized_convolution(const Call& call, const Value& x, const Value& filter) {
  if (is_half(x.dtype()) && filter.dtype() == x.dtype())
    return rounded(quantized_convolution(call, widened(x), widened(filter)), x.dtype());
  const std::optional<Quantized> a = levels_behind(x);
  const std::optional<Quantized> b = a ? levels_behind(filter) : std::nullopt;
  if (!b || !a->is_per_tensor() || !b->is_per(0) || filter.rank() == 0 ||
      !cannot_wrap(sub_shape(filter.shape(), 1, filter.rank()).size()))
    return {};
  return integer_convolution(call, {.a = a->levels,
                                    .a_zero = a->zero,
                                    .b = b->levels,
                                    .b_zero = b->zero,
                                    .scale = a->scale * b->scale});
}

Value as_scaled_sums(const Value& result) {
  const Node& node = node_of(result);
  if (result.dtype() != f32 || node.op == nullptr || node.op->name() != "mul") return {};
  for (const std::size_t side : {0, 1}) {
    const Node& reals = *node.inputs[side];
    const Value scale = handle_of(*node.inputs[1 - side]);
    if (reals.op == nullptr || reals.op->name() != "cast") continue;
    std::optional<IntegerProduct> product = as_integer_product(handle_of(*reals.inputs[0]));
    const Index count = scale.shape().size();
    if (!product || product->scale || scale.rank() > reals.type.shape.rank() || count < 1 ||
        (count > 1 && (scale.shape()[-1] != count || reals.type.shape[-1] != count)))
      continue;
    product->scale = reshape(scale, count == 1 ? Shape() : Shape{count});
    return apply(*product);
  }
  return {};
}

void add_quantized_products(Converters& all) {
  all["ConvInteger"] = {[](const Call& call) -> Results {
                          return {any_integer_convolution(call, operands_of(call, 0, 2, 1, 3))};
                        },
                        convolution_attributes};
  all["MatMulInteger"] = {
      [](const Call& call) -> Results { return {integer_matmul(operands_of(call, 0, 2, 1, 3))}; }};
  all["QLinearConv"] = {linear_convolution, convolution_attributes, 0};
  all["QLinearMatMul"] = {linear_matmul, "", 0};
  all["com.microsoft.DynamicQuantizeMatMul"] = {dynamic_matmul, "", 1};
  all["com.microsoft.MatMulIntegerToFloat"] = {matmul_to_float, "", 0};
  all["com.microsoft.QGemm"] = {quantized_gemm, "alpha transA transB", 0};
  all["com.microsoft.QLinearConv"] = {
      linear_convolution, "auto_pad channels_last dilations group kernel_shape pads strides", 0};
}

}  // namespace troupe::detail::onnx
