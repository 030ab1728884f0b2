#include "tests/support/models.hpp"

namespace troupe::test {
namespace {

/// Every op that has a form in ONNX, on images `[?, 6, 5, 4]`.
Signature every_op(const Graph& graph) {
  const Value x = graph.input("x", f32, {any_dim, 6, 5, 4});
  const Value rows = flatten(x);
  const Value positive = abs(x) + 0.5;
  const Value classes = argmax(rows, 1);
  const nn::Conv2d conv(graph.scope("conv"), 4, 6, {3, 2},
                        {.stride = {2, 1}, .padding = {1, 0}, .dilation = {1, 2}, .groups = 2});
  const std::vector<Value> values{
      -x,
      sign(x),
      relu(x),
      exp(x),
      expm1(x),
      log(positive),
      log1p(positive),
      sqrt(positive),
      rsqrt(positive),
      reciprocal(positive),
      sin(x),
      cos(x),
      tanh(x),
      erf(x),
      pow(positive, x),
      sigmoid(x),
      softplus(x),
      silu(x),
      gelu(x),
      gelu_tanh(x),
      elu(x),
      leaky_relu(x),
      clip(x, -0.3, 0.4),
      maximum(x, 0.1) / minimum(positive, 1),
      not_equal(sign(x), 1),
      minimum(less_equal(x, 0.5), greater(x, 0)),
      max(greater(x, 0.9), 1),
      cast(x * 9, i32),
      sum(x, {1, 3}),
      mean(x),
      min(x, {0, 1}),
      variance(x, 1, {.correction = 1}),
      logsumexp(x, 2),
      cumsum(x, 2),
      softmax(x, 1),
      log_softmax(x),
      classes,
      one_hot(classes, 120),
      cross_entropy(rows, classes),
      mse_loss(x, positive),
      matmul(rows, rows, {.transpose_b = true}),
      matmul(x, x, {.transpose_a = true}),
      conv(x),
      max_pool2d(x, {.window = {3, 2}, .padding = {1, 0}, .ceil_mode = true}),
      avg_pool2d(x, {.padding = {1, 1}, .count_padding = true}),
      global_avg_pool2d(x),
      nn::LayerNorm(graph.scope("layer"), 4)(x),
      nn::BatchNorm(graph.scope("batch"), 4)(x),
      nn::Embedding(graph.scope("table"), 120, 3)(classes),
      reshape(x, {any_dim, 30}),
      transpose(x, {3, 0, 2, 1}),
      slice(x, {{1, -2, 0, -2}, {3, 1}}),
      slice(x, {{0, -2, -9, -1}, {2, 9, -9, -3}}),
      pad(x, {0, 1, 0, 0}, {0, 0, 2, 0}, 7),
      concat({x, positive}, 2),
      gather_elements(rows, unsqueeze(classes, 1), 1),
      full_like(x, 2),
      broadcast_to(sum(x), {2, 2}),
      stop_gradient(x)};
  Signature signature{{{"x", x}}};
  for (const Value& value : values)
    signature.outputs.push_back({"y" + std::to_string(signature.outputs.size()), value});
  return signature;
}

TEST(OnnxExport, EveryOpGivesWhatItGaveInItsGraph) {
  const Runtime runtime({.threads = 1});
  const Graph graph;
  const Signature signature = every_op(graph);
  const Session session(runtime, graph);
  const Scratch scratch;
  // The opt-in test against ONNX Runtime reads the model from there.
  const char* kept = std::getenv("TROUPE_KEEP_EXPORT");
  const std::filesystem::path path = kept != nullptr ? kept : scratch / "model.onnx";
  write_onnx(path, signature, session.variables().snapshot(graph.variables()),
             {{"author", "a test"}});

  const OnnxModel model = read_onnx(path);
  EXPECT_EQ(to_string(model.inputs().at(0)), "x: f32[batch, 6, 5, 4]");
  EXPECT_EQ(model.metadata().at("author"), "a test");
  std::mt19937 random(4);
  for (const std::int64_t rows : {1, 3}) {
    const NamedTensors inputs{{"x", random_tensor(random, {f32, {rows, 6, 5, 4}})}};
    EXPECT_TRUE(are_near(Predictor(runtime, model).run(inputs),
                         Predictor(runtime, session, signature).run(inputs), {1e-5, 1e-6}));
  }
}

TEST(OnnxExport, NamesWhatItCannotWriteAndLeavesNoFile) {
  const Scratch scratch;
  const Graph graph;
  const Value x = graph.input("x", f32, {2});
  const Value draw = graph.input("draw", i64, {});
  const Value scaled = x * graph.variable("w", scalar(2.F));
  const auto write = [&](const Signature& signature) { write_onnx(scratch / "a.onnx", signature); };
  EXPECT_FAILS(Errc::unsupported, "random_uniform",
               write({{{"x", x}, {"draw", draw}}, {{"y", dropout(x, 0.5, {1, draw})}}}));
  EXPECT_FAILS(Errc::not_found, "\"w\"", write({{{"x", x}}, {{"y", scaled}}}));
  EXPECT_FAILS(Errc::invalid_argument, "not among the inputs", write({{}, {{"y", x}}}));
  EXPECT_FAILS(Errc::invalid_argument, "both an input and an output",
               write({{{"x", x}}, {{"x", x}}}));
  EXPECT_THAT(names_in(scratch.path()), testing::IsEmpty());
}

TEST(OnnxExport, ClaimsNoTwoOpenAxesToBeOfOneLength) {
  const Scratch scratch;
  const Graph graph;
  const Value a = graph.input("a", f32, {any_dim});
  const Value b = graph.input("b", f32, {any_dim});
  write_onnx(scratch / "a.onnx", {{{"a", a}, {"b", b}}, {{"y", concat({a, b}, 0)}}});
  const OnnxModel model = read_onnx(scratch / "a.onnx");
  EXPECT_EQ(to_string(model.inputs().at(1)), "b: f32[b_0]");
  EXPECT_EQ(to_string(model.outputs().at(0)), "y: f32[y_0]");
}

TEST(OnnxExport, APolicyOfTheFirstFormatStillRuns) {
  const Runtime runtime({.threads = 1});
  const auto folder = data_file("policy-v1");
  EXPECT_TRUE(are_near(
      Predictor(runtime, read_onnx(folder / "model.onnx")).run(read_npz(folder / "in.npz")),
      read_npz(folder / "out.npz")));
}

}  // namespace
}  // namespace troupe::test
