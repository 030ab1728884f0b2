#pragma once

#include "engine/ops/quantized/quantized.hpp"
#include "io/onnx/call.hpp"

// Quantized models. Every form of them is imported as the QDQ form, in which ordinary operators
// stand between a DequantizeLinear and a QuantizeLinear. A product then looks for dequantized
// operands, and a QuantizeLinear for a product, so that what runs is one op from levels to levels.
namespace troupe::detail::onnx {

// `add_NAME` registers the converters of quantized/NAME.cpp.
void add_quantized_blocks(Converters& all);
void add_quantized_linear(Converters& all);
void add_quantized_operators(Converters& all);
void add_quantized_products(Converters& all);

inline void add_quantized(Converters& all) {
  add_quantized_blocks(all);
  add_quantized_linear(all);
  add_quantized_operators(all);
  add_quantized_products(all);
}

/// A scale or a zero point, as a scalar if it has only one element.
Value as_parameter(const Value& parameter);
/// For weights that have no kernel in their stored form, and so are widened once, at import.
Value constant_if_known(const Call& call, const Value& weights);
/// `levels` with the node's operands `scale` and `zero`, of which the second may be left out.
Quantized quantized_operand(const Call& call, const Value& levels, std::size_t scale,
                            std::size_t zero, int axis);
/// As `dequantize`, `quantize` and `quantize_by_range`, in the layout that the operand is in.
Value dequantized(const Quantized& x);
Value quantized(const Call& call, const Value& x, const Value& scale, const Value& zero,
                LevelRange range);
Quantized quantized_by_range(const Value& x);
/// The operand of `dequantized`, if `x` is its result or a transpose of that.
std::optional<Quantized> levels_behind(const Value& x);

/// The results of an operator that only moves or picks elements of its first operand, computed on
/// the narrower form that the operand was made from, or of a cast of levels narrower than a byte.
/// It gives nothing for any other node.
std::optional<Results> convert_on_levels(const Converter& converter, const Call& call);
/// `gather(dequantized(table), indices, axis)`, which dequantizes only what it gathers.
Value gather_dequantized(const Quantized& table, const Value& indices, int axis);

// These give null unless an operand is dequantized, in a form that has a kernel.
Value quantized_matmul(const Value& a, const Value& b, MatmulOptions options);
/// The result is channels-last.
Value quantized_convolution(const Call& call, const Value& x, const Value& filter);
/// One op for `result`, if that is the scaled sums of a MatMulInteger or a ConvInteger.
Value as_scaled_sums(const Value& result);

/// The levels of a tensor whose elements are `bits` wide, and are stored in order in `bytes`.
Value unpacked_tensor(const Graph& graph, const Tensor& bytes, const Packing& packing);

}  // namespace troupe::detail::onnx
