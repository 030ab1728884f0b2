#include <gmock/gmock.h>

#include <numbers>

#include <troupe/troupe.hpp>

#include "engine/graph/node.hpp"
#include "engine/ops/builtin.hpp"
#include "io/onnx/patterns/recognize.hpp"
#include "tests/support/files.hpp"
#include "tests/support/tensors.hpp"

namespace troupe::test {
namespace {

class OnnxPatterns : public testing::Test {
 protected:
  static constexpr double infinity = std::numeric_limits<double>::infinity();
  static constexpr double lowest = std::numeric_limits<float>::lowest();
  static constexpr double root_two = std::numbers::sqrt2;

  Value fed(const Tensor& value, const Shape& shape) {
    const Value input = graph.input(fmt::format("x{}", feeds.size()), value.dtype(), shape);
    return feeds.emplace_back(Feed{input, value}).value;
  }
  Value any(const Shape& shape) { return fed(random_tensor(random, {f32, shape}, -2, 2), shape); }
  static Value mean_of(const Value& x, const Axes& axes = -1) { return mean(x, axes, {true}); }
  static Value swap_heads(const Value& x) { return transpose(x, {0, 2, 1, 3}); }
  static Value dots(const Value& q, const Value& k) { return matmul(q, k, {.transpose_b = true}); }

  /// Builds `y` again, and recognises each result as the importer does. It checks that the value is
  /// the same, and returns the names of the ops that are left, in order.
  std::string ops_left(const Value& y) {
    std::map<const detail::Node*, Value> copies;
    for (const detail::Node* node : detail::ancestry(std::array{&detail::node_of(y)})) {
      std::vector<Arg> operands;
      operands.reserve(node->inputs.size());
      for (const detail::Node* input : node->inputs) operands.emplace_back(copies.at(input));
      copies[node] = operands.empty()
                         ? detail::handle_of(*node)
                         : detail::onnx::recognized(detail::copy_node(*node, operands));
    }
    const Value& found = copies.at(&detail::node_of(y));
    EXPECT_TRUE(is_near(evaluate(found, feeds), evaluate(y, feeds), {1e-5, 1e-5}));
    return ops_of(found);
  }

  static std::string ops_of(const Value& y) {
    std::string names;
    for (const detail::Node* node : detail::ancestry(std::array{&detail::node_of(y)})) {
      if (node->op != nullptr)
        names += fmt::format("{}{}", names.empty() ? "" : " ", node->op->name());
    }
    return names;
  }

  void expect_unchanged(const Value& y) { EXPECT_EQ(ops_left(y), ops_of(y)); }

  std::mt19937 random{1};
  Graph graph;
  Feeds feeds;
};

TEST_F(OnnxPatterns, FindActivationsHoweverTheirConstantsAreGrouped) {
  const Value x = any({3, 7});
  for (const Value& y : {x * (erf(x / root_two) + 1) * 0.5, x * 0.5 * (1 + erf(x * (1 / root_two))),
                         (0.5 + 0.5 * erf(x / root_two)) * x})
    EXPECT_EQ(ops_left(y), ops_of(gelu(x)));
  for (const Value& y : {0.5 * x * (1 + tanh(0.7978845608 * (x + 0.044715 * (square(x) * x)))),
                         x * (0.5 * (tanh(0.7978845608 * (x + 0.044715 * pow(x, 3))) + 1)),
                         0.5 * x * (1 + tanh(x * 0.7978845608 * (1 + 0.044715 * x * x)))})
    EXPECT_EQ(ops_left(y), ops_of(gelu_tanh(x)));
  EXPECT_EQ(ops_left(sigmoid(x) * x), ops_of(silu(x)));
  const Value tripled = x * 3;
  EXPECT_EQ(ops_left(tripled * (erf(tripled / root_two) + 1) * 0.5), ops_of(gelu(x * 3)));
}

TEST_F(OnnxPatterns, LeaveWhatOnlyResemblesAnActivation) {
  const Value x = any({3, 7});
  expect_unchanged(x * (erf(x / (root_two - 2e-4)) + 1) * 0.5);
  expect_unchanged(x * (erf(x / root_two) + 2) * 0.5);
  expect_unchanged(x * (erf(any({3, 7}) / root_two) + 1) * 0.5);
  expect_unchanged(0.5 * x * (1 + tanh(0.7978845608 * (x + 0.04 * pow(x, 3)))));
  expect_unchanged(x * sigmoid(x * 1.702));
  const Value square_matrix = any({3, 3});
  expect_unchanged(square_matrix * sigmoid(transpose(square_matrix, {1, 0})));
}

TEST_F(OnnxPatterns, FindNorms) {
  const Value x = fed(random_tensor(random, {f32, {2, 3, 8}}), {any_dim, 3, 8});
  const Value w = any({8});
  const Value centred = x - mean_of(x);
  EXPECT_EQ(ops_left(centred / sqrt(mean_of(square(centred)) + 1e-2) * w + any({1, 1, 8})),
            "layer_norm");
  EXPECT_EQ(ops_left((x - mean_of(x)) * rsqrt(1e-2 + mean_of(centred * centred))), "layer_norm");
  EXPECT_EQ(ops_left(w * (x * (1 / sqrt(mean_of(square(x)) + 1e-2)))), "rms_norm");
  EXPECT_EQ(ops_left(x * pow(mean_of(pow(x, 2), {1, 2}) + 1e-2, -0.5) * any({3, 8})), "rms_norm");
  EXPECT_EQ(ops_left(x * reciprocal(sqrt(unsqueeze(mean(square(x), -1), -1) + 1e-2))), "rms_norm");
  // A scale of another shape, or after the bias, stays an op of its own.
  const Value normalized = centred / sqrt(mean_of(square(centred)) + 1e-2);
  EXPECT_EQ(ops_left(normalized * any({3, 1})), "layer_norm mul");
  EXPECT_EQ(ops_left((normalized + w) * w), "layer_norm mul");
  // The mean is over other axes than the spread.
  const Value shifted = x - mean_of(x, {1, 2});
  EXPECT_THAT(ops_left(shifted / sqrt(mean_of(square(shifted)) + 1e-2)),
              testing::EndsWith("sub rms_norm"));
}

TEST_F(OnnxPatterns, LeaveWhatOnlyResemblesANorm) {
  const Value x = any({4, 4});
  expect_unchanged(x / sqrt(mean_of(square(x), 0) + 1e-2));
  expect_unchanged(x / sqrt(mean(square(x), 1) + 1e-2));
  expect_unchanged(x / sqrt(sum(square(x), 1, {true}) + 1e-2));
  expect_unchanged(x / (sqrt(mean_of(square(x))) + 1e-2));
  expect_unchanged(x / sqrt(mean_of(square(any({4, 4}))) + 1e-2));
  expect_unchanged(x / sqrt(mean_of(square(x)) + abs(any({}))));
}

TEST_F(OnnxPatterns, FindRotaryEmbedding) {
  const Value x = swap_heads(any({2, 5, 3, 8}));
  const Value cos = any({2, 1, 5, 8});
  const Value sin = any({2, 1, 5, 8});
  const Value a = slice(x, {{3, 0, 4}});
  const Value b = slice(x, {{3, 4}});
  EXPECT_EQ(ops_left(x * cos + concat({-b, a}, -1) * sin), "transpose rotary_embedding");
  expect_unchanged(x * cos + concat({-a, b}, -1) * sin);
  expect_unchanged(x * cos + concat({b, -a}, -1) * sin);
  expect_unchanged(x * cos + concat({-slice(x, {{3, 3}}), slice(x, {{3, 0, 3}})}, -1) * sin);
  expect_unchanged(x * any({5, 1}) + concat({-b, a}, -1) * sin);
}

TEST_F(OnnxPatterns, FindAttentionWithItsTransposesScalesAndMasks) {
  const Value q = swap_heads(any({2, 5, 3, 4}));
  const Value k = transpose(any({2, 7, 3, 4}), {0, 2, 3, 1});
  const Value v = swap_heads(any({2, 7, 3, 6}));
  const Value bias = any({2, 1, 1, 7});
  std::vector<double> flags = as_doubles(random_tensor(random, {f32, {5, 7}}, 0, 1));
  for (std::size_t i = 0; i < flags.size(); ++i) flags[i] = i >= 7 && flags[i] > 0.4 ? 1 : 0;
  const Value seen = fed(from_doubles(flags, {boolean, {5, 7}}), {5, 7});  // Query 0 sees no key.
  const auto ops_for = [&](const Value& weights) {
    return ops_left(swap_heads(matmul(weights, v)));
  };
  const Value scores = matmul(q, k);

  EXPECT_EQ(ops_for(softmax(scores)), "attention");
  EXPECT_EQ(ops_for(softmax(scores / 2 + bias)), "attention");
  EXPECT_EQ(ops_for(softmax(bias + matmul(q * 0.5, k * sqrt(graph.constant(scalar(0.5F)))))),
            "attention");
  EXPECT_EQ(ops_for(softmax((scores + bias) * 0.5)), "mul attention");
  for (const double fill : {-infinity, lowest, -2.0}) {
    EXPECT_THAT(ops_for(softmax(where(seen, scores, fill))), testing::EndsWith("attention"));
    EXPECT_THAT(ops_for(softmax(where(seen, fill, scores) * 0.5)), testing::EndsWith("attention"));
  }
  EXPECT_THAT(ops_for(softmax(where(seen, scores, lowest) + bias)), testing::EndsWith("attention"));
  const Value nan_where_hidden = log(where(seen, abs(bias), -1));
  EXPECT_THAT(ops_for(softmax(where(seen, scores + nan_where_hidden, -infinity))),
              testing::EndsWith("attention"));
  const Value weights = softmax(scores + where(seen, 0, -infinity));
  EXPECT_THAT(
      ops_for(where(not_equal(weights, weights), 0, weights)),
      testing::AllOf(testing::EndsWith("attention"), testing::Not(testing::HasSubstr("where"))));

  const Value keys = swap_heads(any({2, 7, 3, 4}));
  const Value by_matrices = reshape(transpose(reshape(keys, {6, 7, 4}), {0, 2, 1}), {2, 3, 4, 7});
  EXPECT_EQ(ops_for(softmax(matmul(q, by_matrices))), "attention");

  expect_unchanged(matmul(softmax(scores, 2), v));
  expect_unchanged(matmul(softmax(tanh(scores)), v));
  expect_unchanged(matmul(softmax(where(seen, scores, -2) + bias), v));
  expect_unchanged(matmul(softmax(matmul(q, any({4, 7}))), any({7, 3})));
}

TEST_F(OnnxPatterns, FindGroupedHeadsOnlyWhereEachIsRepeatedInARow) {
  const Value q = any({2, 6, 5, 4});
  const Value k = any({2, 2, 7, 4});
  const Value v = any({2, 2, 7, 4});
  const auto repeated = [](const Value& x, int axis, const Shape& shape) {
    return reshape(broadcast_to(unsqueeze(x, axis), shape), {2, 6, 7, 4});
  };
  const auto ops_for = [&](int axis, const Shape& shape) {
    return ops_left(matmul(softmax(dots(q, repeated(k, axis, shape))), repeated(v, axis, shape)));
  };
  EXPECT_EQ(ops_for(2, {2, 2, 3, 7, 4}), "attention");
  EXPECT_THAT(ops_for(1, {2, 3, 2, 7, 4}), testing::HasSubstr("broadcast_to"));
  EXPECT_THAT(ops_for(3, {2, 2, 7, 3, 4}), testing::HasSubstr("broadcast_to"));
}

TEST_F(OnnxPatterns, AttentionBroadcastsAsTheProductsAndTheMaskDid) {
  const auto open = [&](const Shape& shape) {
    return fed(random_tensor(random, {f32, shape}), {any_dim, any_dim, shape[2]});
  };
  const Value keys = open({3, 7, 4});
  for (const Value& q : {any({1, 1, 4}), open({1, 1, 4}), open({3, 5, 4})}) {
    EXPECT_THAT(ops_left(matmul(softmax(dots(q, keys) + open({3, 5, 7})), keys)),
                testing::HasSubstr("attention"));
  }
  // Only the mask makes the one key as many as the values.
  const Value weights = softmax(dots(any({3, 5, 4}), any({3, 1, 4})) + any({7}));
  EXPECT_THAT(ops_left(matmul(weights, any({3, 7, 4}))), testing::EndsWith("attention"));
}

TEST_F(OnnxPatterns, AreFoundInAModelThatPyTorchExported) {
  const Signature model =
      import_onnx(graph, read_onnx(data_file("onnx/transformer_encoder/model.onnx")));
  const std::string ops = ops_of(model.outputs[0].value);
  for (const char* op : {"attention", "layer_norm", "gelu"})
    EXPECT_THAT(ops, testing::HasSubstr(op));
  for (const char* op : {"softmax", "transpose", "erf", "sqrt"})
    EXPECT_THAT(ops, testing::Not(testing::HasSubstr(op)));
}

TEST_F(OnnxPatterns, APredictorComputesTheWeightsOfAttentionOnlyOnce) {
  const Runtime runtime({.threads = 1});
  const Scratch scratch;
  const Value x = any({2, 3, 5, 4});
  const Value weights = softmax(dots(x, x));
  Signature signature{{{"x", x}}, {{"y", matmul(weights, x)}}};
  const auto attentions = [&] {
    write_onnx(scratch / "model.onnx", signature);
    const Predictor predictor = Predictor::load(runtime, scratch / "model.onnx");
    EXPECT_TRUE(is_near(predictor.run({{"x", feeds[0].tensor}}).at("y"),
                        evaluate(signature.output("y"), feeds), {1e-5, 1e-5}));
    return std::ranges::count_if(predictor.plans().at(0).ops, [](const PlacedOp& placed) {
      return placed.op.starts_with("attention");
    });
  };
  EXPECT_EQ(attentions(), 1);
  signature.outputs.push_back({"weights", weights});
  EXPECT_EQ(attentions(), 0);
}

TEST_F(OnnxPatterns, AreFoundInAModelOfF16WhoseConstantsAreRounded) {
  const Value x = fed(random_tensor(random, {f16, {3, 8}}), {3, 8});
  const auto number = [&](double value) { return graph.constant(scalar(Float16(value))); };
  const Value y = x * (erf(x / number(root_two)) + number(1)) * number(0.5);
  const Value found = detail::onnx::recognized(y);
  EXPECT_EQ(ops_of(found), "cast gelu cast");
  EXPECT_TRUE(is_near(evaluate(found, feeds), evaluate(y, feeds), {2e-3, 1e-4}));

  const Value norm = x / sqrt(mean_of(x * x) + number(1e-5));
  EXPECT_EQ(ops_of(detail::onnx::recognized(norm)), "cast rms_norm cast");
}

}  // namespace
}  // namespace troupe::test
