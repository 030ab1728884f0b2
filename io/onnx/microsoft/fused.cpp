#include "io/onnx/layout.hpp"
#include "io/onnx/microsoft/microsoft.hpp"
#include "io/onnx/ml/ml.hpp"
#include "io/onnx/ops/convolution.hpp"

// Activations, and the products and convolutions that have them built in. They are imported as
// their parts, which the planner fuses again.
namespace troupe::detail::onnx::microsoft {
namespace {

/// The result of the standard op `node.op` on `operands`.
Value standard_result(const Call& call, const NodeProto& node, const Values& operands) {
  const Call inner{node,        call.opset, call.graph, {operands.begin(), operands.end()},
                   call.folder, call.budget};
  return find_converter(node.op)->convert(inner)[0].values[0];
}

/// Applies the op that the attribute "activation" names, with its `parameters` in their order.
Value activated(const Call& call, const Value& x,
                std::span<const std::optional<double>> parameters) {
  NodeProto node{std::string(call.choice(
      "activation", {"", "Clip", "Elu", "HardSigmoid", "HardSwish", "LeakyRelu", "Relu", "Selu",
                     "Sigmoid", "Softplus", "Softsign", "Tanh", "ThresholdedRelu"}))};
  if (node.op.empty()) return x;
  const auto names =
      node.op == "Clip" ? std::vector{"min", "max"} : std::vector{"alpha", "beta", "gamma"};
  for (std::size_t i = 0; i < std::min(names.size(), parameters.size()); ++i) {
    if (const std::optional<double> parameter = parameters[i])
      node.attributes[names[i]].reals = {*parameter};
  }
  return in_common_layout({x}, [&](const Values& own) { return standard_result(call, node, own); });
}

Results fused_convolution(const Call& call) {
  Value y = convolved(call, call[0], call[1], optional(call, 2));
  if (call.has(3)) y = in_common_layout({y, call[3]}, [](const Values& v) { return v[0] + v[1]; });
  const std::vector<double> given = call.reals("activation_params");
  return {activated(call, y, std::vector<std::optional<double>>(given.begin(), given.end()))};
}

Results channels_last_convolution(const Call& call) {
  const Value y =
      convolved(call, move_axis(call[0], -1, 1), move_axis(call[1], -1, 1), optional(call, 2));
  return {move_axis(y, 1, -1)};
}

Results fused_gemm(const Call& call) {
  const auto given = [&](const char* name) {
    return call.find(name) != nullptr ? std::optional(call.real(name, 0)) : std::nullopt;
  };
  return {activated(
      call, find_converter("Gemm")->convert(call)[0].values[0],
      std::array{given("activation_alpha"), given("activation_beta"), given("activation_gamma")})};
}

Results fused_matmul(const Call& call) {
  const auto operand = [&](std::size_t i, const char* moves_batch, const char* transposes) {
    Value x = call[i];
    if (call.integer(moves_batch, 0) != 0) x = move_axis(x, 0, -2);
    return call.integer(transposes, 0) != 0 && x.rank() > 1 ? move_axis(x, -1, -2) : x;
  };
  const Value y = standard_result(
      call, {"MatMul"}, {operand(0, "transBatchA", "transA"), operand(1, "transBatchB", "transB")});
  return {call.real("alpha", 1) == 1 ? y : y * call.real("alpha", 1)};
}

Value quick_gelu(const Call& call) {
  const double alpha = call.real("alpha", 1.702);
  return alpha == 1 ? silu(call[0]) : call[0] * sigmoid(call[0] * alpha);
}

Value split_gelu(const Call& call) {
  const Value x = call[0] + call[1];
  const int last = checked_axis(-1, x.rank());
  const Size half = size_along(x, last) / 2;
  const Value even = require_that(x, is_equal(2 * half, size_along(x, last)),
                                  "its last axis must have an even length");
  return slice_by(even, {{last, 0, half}}) * gelu(slice_by(even, {{last, half}}));
}

Value distances(const Call& call) {
  require(call[0].rank() == 2 && call[1].rank() == 2, "it takes matrices");
  const Value squares = ml::squared_distances(call[0], call[1]);
  const bool is_squared = call.choice("metric", {"sqeuclidean", "euclidean"}) == "sqeuclidean";
  return cast(is_squared ? squares : sqrt(squares), call[0].dtype());
}

}  // namespace

void add_fused(Converters& all) {
  const auto add = [&](std::string_view name, Value (*formula)(const Call&), bool is_elementwise,
                       std::string_view attributes = "") {
    all[name] = {[formula](const Call& call) -> Results { return {formula(call)}; }, attributes,
                 Converter::all_trained, is_elementwise};
  };
  // clang-format off
  add("com.microsoft.BiasAdd", [](const Call& c) { return c[0] + c[1] + c[2]; }, true);
  add("com.microsoft.BiasGelu", [](const Call& c) { return gelu(c[0] + c[1]); }, true);
  add("com.microsoft.BiasSplitGelu", split_gelu, false);
  add("com.microsoft.CDist", distances, false, "metric");
  add("com.microsoft.FastGelu", [](const Call& c) { return gelu_tanh(plus(c[0], optional(c, 1))); }, true);
  add("com.microsoft.Gelu", [](const Call& c) { return gelu(c[0]); }, true);
  add("com.microsoft.GemmFastGelu", [](const Call& c) {
        return gelu_tanh(plus(matmul(c[0], c[1]), optional(c, 2))); }, false);
  add("com.microsoft.QuickGelu", quick_gelu, true, "alpha");
  // clang-format on
  all["com.microsoft.FusedConv"] = {
      fused_convolution,
      "activation activation_params auto_pad dilations group kernel_shape pads strides"};
  all["com.microsoft.FusedGemm"] = {
      fused_gemm,
      "activation activation_alpha activation_beta activation_gamma alpha beta transA transB"};
  for (const std::string_view name : {"com.microsoft.FusedMatMul", "com.microsoft.TransposeMatMul"})
    all[name] = {fused_matmul, "alpha transA transB transBatchA transBatchB"};
  all["com.microsoft.NhwcConv"] = {channels_last_convolution, convolution_attributes};
}

}  // namespace troupe::detail::onnx::microsoft
