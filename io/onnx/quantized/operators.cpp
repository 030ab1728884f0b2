#include "engine/ops/half.hpp"
#include "io/onnx/layout.hpp"
#include "io/onnx/microsoft/microsoft.hpp"
#include "io/onnx/quantized/quantized.hpp"

// The quantized operators of com.microsoft that are an ordinary operator on dequantized operands.
namespace troupe::detail::onnx {
namespace {

/// The results of `op` on `operands`, with the node's attributes.
Results convert_as(const Call& call, const char* op, std::vector<Item> operands,
                   std::optional<Index> opset = {}) {
  NodeProto node = call.node;
  node.op = op;
  // The default of QLinearSoftmax does not depend on its opset, as that of Softmax does.
  if (node.op == "Softmax") node.attributes.try_emplace("axis", Attribute{.integers = {-1}});
  const Call inner{
      node, opset.value_or(call.opset), call.graph, std::move(operands), call.folder, call.budget};
  return convert_node(*find_converter(op), inner);
}

/// Operand `first`, which is followed by its scale and its zero point.
Value real_operand(const Call& call, std::size_t first) {
  const Quantized x = quantized_operand(call, call[first], first + 1, first + 2, 0);
  require(x.is_per_tensor(), "it takes one scale and one zero point for each operand");
  return dequantized(x);
}

/// `y` in the type of operand `like`, with operands `scale` and `scale + 1` as its parameters.
Results with_levels(const Call& call, const Value& y, std::size_t scale, std::size_t like) {
  const Quantized form = quantized_operand(call, call[like], scale, scale + 1, 0);
  require(form.is_per_tensor() && is_byte(form.zero.dtype()),
          "its result has one scale, and one zero point of i8 or u8");
  return {quantized(call, y, form.scale, form.zero, LevelRange::of(form.zero.dtype()))};
}

/// For an operator whose operands are that many triples, and then the parameters of its result.
Converter on_reals(const char* op, std::size_t operands, std::string_view attributes = "") {
  const auto convert = [=](const Call& call) {
    const bool is_last = call.integer("channels_last", 0) != 0;
    std::vector<Item> reals;
    reals.reserve(operands);
    for (std::size_t i = 0; i < operands; ++i)
      reals.emplace_back(is_last ? move_axis(real_operand(call, 3 * i), -1, 1)
                                 : real_operand(call, 3 * i));
    const Value y = convert_as(call, op, reals, call.integer("opset", 13))[0].values[0];
    return with_levels(call, is_last ? move_axis(y, 1, -1) : y, 3 * operands, 0);
  };
  return {convert, attributes, 0};
}

Results linear_concat(const Call& call) {
  std::vector<Item> parts;
  for (std::size_t i = 2; i < call.operands.size(); i += 3)
    parts.emplace_back(real_operand(call, i));
  return with_levels(call, convert_as(call, "Concat", parts)[0].values[0], 0, 2);
}

Results linear_where(const Call& call) {
  return with_levels(call, where(call[0], real_operand(call, 1), real_operand(call, 4)), 7, 1);
}

Results quantized_attention(const Call& call) {
  using namespace microsoft;
  const Value x = dequantized(quantized_operand(call, call[0], 3, 6, 0));
  const Quantized weights = quantized_operand(call, call[1], 4, 7, 1);
  require(x.rank() == 3 && weights.levels.rank() == 2, "its operands have the wrong ranks");
  const auto parts_of = [&](const Value& whole) {
    return whole.rank() == 0 ? std::array{whole, whole, whole} : split_qkv(call, whole);
  };
  const std::array parts{parts_of(weights.levels), parts_of(weights.scale), parts_of(weights.zero),
                         parts_of(cast(call[2], f32))};
  ProjectedAttention operands{.mask_index = optional(call, 5), .past = optional(call, 8)};
  for (std::size_t i = 0; i < operands.qkv.size(); ++i) {
    const Value y = quantized_matmul(x, dequantize({parts[0][i], parts[1][i], parts[2][i], 1}), {});
    require(static_cast<bool>(y), "its input and its weights must be i8 or u8");
    operands.qkv[i] = rounded(y + parts[3][i], call[2].dtype());
  }
  return attend_projected(call, operands);
}

Results quantized_embedding(const Call& call) {
  const auto table = [&](std::size_t operand) {
    return quantized_operand(call, call[operand], operand + 6, operand + 11, 0);
  };
  std::vector<Item> operands = call.operands;
  operands.resize(8);
  for (std::size_t i = 3; i < 7; ++i) {
    if (call.has(i)) operands[i] = dequantized(table(i));
  }
  // The table of words is large, so the ordinary operator gets just the rows that it will read.
  const Sizes lengths = sizes_of(call[0]);
  const Size count = product_of(lengths);
  require(call[2].rank() == 2, "its table of words must be a matrix");
  operands[2] = gather_dequantized(table(2), reshape_to(call[0], {count}), 0);
  operands[0] = reshape_to(positions_below(count, call[0]), lengths);
  return convert_as(call, "com.microsoft.EmbedLayerNormalization", operands);
}

/// The state stays in f32, which is more precise than the operator asks.
Results quantized_lstm(const Call& call) {
  std::vector<Item> operands = call.operands;
  operands.resize(8);
  for (const std::size_t i : {1, 2}) {
    const auto parameter = [&](std::size_t operand) {
      const Value given = cast(call[operand], f32);
      require(given.rank() > 0, "its scales and zero points must have an axis of directions");
      return given.rank() == 1 ? unsqueeze(unsqueeze(given, 1), 1) : unsqueeze(given, 1);
    };
    const Value weights = (cast(call[i], f32) - parameter(7 + (2 * i))) * parameter(6 + (2 * i));
    operands[i] = constant_if_known(call, move_axis(weights, 1, -1));
  }
  return convert_as(call, "LSTM", operands);
}

}  // namespace

void add_quantized_operators(Converters& all) {
  all["com.microsoft.DynamicQuantizeLSTM"] = {
      quantized_lstm,
      "activation_alpha activation_beta activations clip direction hidden_size input_forget", 1};
  all["com.microsoft.QAttention"] = {quantized_attention, microsoft::projected_attention_attributes,
                                     1};
  all["com.microsoft.QEmbedLayerNormalization"] = {quantized_embedding, "epsilon", 0};
  all["com.microsoft.QLinearAdd"] = on_reals("Add", 2);
  all["com.microsoft.QLinearAveragePool"] =
      on_reals("AveragePool", 1,
               "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides");
  all["com.microsoft.QLinearConcat"] = {linear_concat, "axis", 0};
  all["com.microsoft.QLinearGlobalAveragePool"] = on_reals("GlobalAveragePool", 1, "channels_last");
  all["com.microsoft.QLinearLeakyRelu"] = on_reals("LeakyRelu", 1, "alpha");
  all["com.microsoft.QLinearMul"] = on_reals("Mul", 2);
  all["com.microsoft.QLinearReduceMean"] = on_reals("ReduceMean", 1, "axes keepdims");
  all["com.microsoft.QLinearSigmoid"] = on_reals("Sigmoid", 1);
  all["com.microsoft.QLinearSoftmax"] = on_reals("Softmax", 1, "axis opset");
  all["com.microsoft.QLinearWhere"] = {linear_where, "", 0};
}

}  // namespace troupe::detail::onnx
