#include <troupe/optim.hpp>

#include "engine/ops/internal.hpp"
#include "engine/ops/selection.hpp"
#include "engine/ops/sizes.hpp"
#include "engine/ops/view.hpp"
#include "tests/io/onnx/written_model.hpp"

namespace troupe::test {
namespace {

using OnnxExport = WrittenGraph;

TEST_F(OnnxExport, EveryElementTypeGivesWhatItGaveInItsGraph) {
  const Value x = input("x", f32, {any_dim, 4});
  std::vector<Value> outputs;
  for (const DType dtype : {f16, bf16, i8, i16, u16, u32, u64}) {
    const Value y = cast(abs(x) * 120, dtype);
    for (const Value& result :
         {y + y, y - 7, -y, relu(y), abs(y), sign(y), square(y), y / 3, maximum(y, 9), sum(y, 1),
          where(less(y, 50), y, 3), equal(y, 3), argmax(y, 1), cumsum(y, 1), transpose(y, {1, 0}),
          pad(y, {0, 1}, {0, 1}, 2), matmul(y, y, {.transpose_b = true})})
      outputs.push_back(result.dtype() == bf16 ? cast(result, f32) : result);
  }
  outputs.push_back(cast(x * 400, i8));
  expect_same_answers(outputs, {{{"x", drawn({3, 4})}}});
}

TEST_F(OnnxExport, EveryOpGivesWhatItGaveInItsGraph) {
  const Value x = input("x", f32, {any_dim, 6, 5, 4});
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
      optim::global_norm({x, positive, rows}),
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
      cast(x * 400, u8),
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
  const OnnxModel model =
      expect_same_answers(values, {{{"x", drawn({1, 6, 5, 4})}}, {{"x", drawn({3, 6, 5, 4})}}});
  EXPECT_EQ(to_string(model.inputs().at(0)), "x: f32[batch, 6, 5, 4]");
  EXPECT_EQ(model.ops().at("LayerNormalization"), 1);
}

TEST_F(OnnxExport, BytesAndBooleansGoThroughOpsThatLackThem) {
  const Value x = input("x", u8, {any_dim, 3});
  const Value high = greater(x, 100);
  const Value odd = not_equal(x / 2 * 2, x);
  expect_same_answers({x + x,
                       x * x,
                       x - 200,
                       square(x),
                       abs(x),
                       sign(x),
                       relu(x),
                       -x,
                       maximum(x, 7),
                       sum(x, 0),
                       max(x, 1),
                       cumsum(x, 1),
                       argmax(x, 1),
                       argmax(high, 1),
                       min(high, 0),
                       less(high, odd),
                       where(high, odd, high),
                       where(high, x, 1),
                       pad(x, {1, 0}, {0, 1}, 9),
                       pad(high, {0, 1}, {0, 0}, 1),
                       detail::top_positions(x, 1, 2, false)},
                      {{{"x", from_doubles({0, 255, 101, 200, 3, 100}, {u8, {2, 3}})}}});
}

TEST_F(OnnxExport, SizesMayComeFromARun) {
  using namespace detail;
  const Value x = input("x", f32, {any_dim, any_dim});
  const Size count(input("count", i64, {}));
  const Size rows = size_along(x, 0);
  const Size columns = size_along(x, 1);
  const Value positions = true_positions(greater(reshape(x, {any_dim}), 0));
  const auto run = [&](const Shape& shape, Index number) {
    return NamedTensors{{"x", drawn(shape)}, {"count", whole(number)}};
  };
  expect_same_answers(
      {shape_of(x), positions_below(count - 1, x), reshape_to(x, {columns, 1, rows}),
       reshape_like(transpose(x, {1, 0}), x), expand_to(x, {count, 1, 1}),
       filled(x, i32, {rows, count}, 3), pad_by(x, {count, 0}, {1, rows}, 2),
       slice_by(x, {{1, count, columns - 1}}), top_positions(x, 1, lesser(count, columns), true),
       require_that(x, is_less(count, 9), "a rule"), count_along(x, {0, 1}, 1), positions},
      {run({3, 4}, 2), run({1, 5}, 3), run({2, 3}, 0)});
}

// By default, ONNX takes a 0 in a new shape to mean the old length of that axis.
TEST_F(OnnxExport, AReshapeMayGiveAnEmptyAxis) {
  const Value x = input("x", f32, {any_dim, any_dim});
  const Value turned = detail::reshape_to(x, {detail::size_along(x, 1), detail::size_along(x, 0)});
  expect_same_answers({turned, detail::reshape_like(x, turned), reshape(x, {5, 0}), flatten(x, 0)},
                      {{{"x", drawn({0, 3})}}, {{"x", drawn({2, 0})}}});
}

// The sizes make last windows that fit, that hang over the padding, and that would start in it.
TEST_F(OnnxExport, AnAverageCountsPaddingButNotWhatHangsOverIt) {
  const Value x = input("x", f32, {1, any_dim, any_dim, 2});
  std::vector<Value> averages;
  for (const std::int64_t padding : {0, 1}) {
    averages.push_back(avg_pool2d(x, {.window = {3, 2},
                                      .stride = Size2d{2, 3},
                                      .padding = {padding, padding},
                                      .ceil_mode = true,
                                      .count_padding = true}));
  }
  std::vector<NamedTensors> runs;
  for (std::int64_t size = 3; size < 9; ++size) runs.push_back({{"x", drawn({1, size, size, 2})}});
  expect_same_answers(averages, runs);
}

TEST_F(OnnxExport, ASliceFromARunClampsItsEndsAsPythonDoes) {
  const Value x = input("x", f32, {any_dim});
  const detail::Sizes bounds = detail::sizes_in(input("bounds", i64, {3}));
  constexpr std::int64_t far = std::numeric_limits<std::int64_t>::max();
  const auto ends = std::to_array<std::int64_t>({-far, -5, -4, -1, 0, 2, 4, far});
  std::vector<NamedTensors> runs;
  for (const std::int64_t step : {-2, -1, 3}) {
    for (const std::int64_t begin : ends) {
      for (const std::int64_t end : ends)
        runs.push_back({{"x", drawn({4})}, {"bounds", tensor({begin, end, step})}});
    }
  }
  expect_same_answers({detail::slice_by(x, {{0, bounds[0], bounds[1], bounds[2]}})}, runs);
}

TEST_F(OnnxExport, ScattersMergeRepeatedIndicesAlongAnyAxis) {
  using kernels::Binary;
  const Value x = input("x", f32, {any_dim, 4, 3});
  const Value picks = graph.constant(tensor<std::int64_t>({3, 0, -1, 1}, {2, 2}));
  const Value each = cast(abs(x) * 3, i64);
  const Value distinct = graph.constant(tensor<std::int64_t>({2, 0}));
  std::vector values{detail::scatter(x, distinct, -gather(x, distinct, 2), {.axis = 2})};
  for (const Binary merge : {Binary::add, Binary::mul, Binary::maximum, Binary::minimum}) {
    values.push_back(detail::scatter(x, picks, sin(9 * gather(x, picks, 1)), {1, false, merge}));
    values.push_back(detail::scatter(x, each, cos(9 * x), {1, true, merge}));
  }
  expect_same_answers(values, {{{"x", drawn({2, 4, 3})}}, {{"x", drawn({1, 4, 3})}}});
}

TEST_F(OnnxExport, AnOpWithNoFormIsWrittenAsItsExpansion) {
  const Value x = input("x", f32, {any_dim, any_dim, 8});
  const Value heads = detail::reshape_to(x, {detail::size_along(x, 0), 4, -1, 2});
  const Value shared = slice(heads, {{.axis = 1, .end = 2}});
  const Value wide = cast(x, f64);
  const Value row = graph.constant(random_tensor(random, {f64, {8}}));
  expect_same_answers(
      {nn::RmsNorm(graph.scope("rms"), 8)(x), attention(heads, shared, -shared, {.causal = true}),
       layer_norm(wide, row, row), layer_norm(x, mean(x), max(x), {.axis = 1})},
      {{{"x", drawn({2, 3, 8})}}, {{"x", drawn({1, 5, 8})}}});
}

TEST_F(OnnxExport, WritesAnAttentionLayerWithAMaskAndOpenAxes) {
  const Value x = input("x", f32, {any_dim, any_dim, 8});
  const Value seen = greater(input("mask", f32, {any_dim, 1, 1, any_dim}), -0.5);
  const nn::Attention layer(graph.scope("self"), 8, {.heads = 4, .key_heads = 2, .causal = true});
  expect_same_answers({layer(x, seen)}, {{{"x", drawn({4, 3, 8})}, {"mask", drawn({4, 1, 1, 3})}},
                                         {{"x", drawn({1, 6, 8})}, {"mask", drawn({1, 1, 1, 6})}}});
}

TEST_F(OnnxExport, LeavesOutWhatOnlySuppliesAKnownShape) {
  const Value x = input("x", f32, {2});
  const OnnxModel model = expect_same_answers({x + full_like(exp(x), 1)}, {{{"x", drawn({2})}}});
  EXPECT_FALSE(model.ops().contains("Exp"));
}

TEST_F(OnnxExport, KeepsMetadataAndAnInputThatIsAlsoAnOutput) {
  const Scratch scratch;
  const Value x = input("x", f32, {});
  write_onnx(scratch / "a.onnx", {{{"x", x}}, {{"x", x}, {"y", -x}}}, {}, {{"author", "a test"}});
  const OnnxModel model = read_onnx(scratch / "a.onnx");
  EXPECT_EQ(model.metadata().at("author"), "a test");
  EXPECT_TRUE(is_same(Predictor(runtime, model).run({{"x", scalar(1.F)}}),
                      {{"x", scalar(1.F)}, {"y", scalar(-1.F)}}));
}

TEST_F(OnnxExport, NamesWhatItCannotWriteAndLeavesNoFile) {
  const Scratch scratch;
  const Value x = graph.input("x", f32, {2});
  const Value draw = graph.input("draw", i64, {});
  const Value scaled = x * graph.variable("w", scalar(2.F));
  const auto write = [&](const Signature& signature) { write_onnx(scratch / "a.onnx", signature); };
  EXPECT_FAILS(Errc::unsupported, "random_uniform",
               write({{{"x", x}, {"draw", draw}}, {{"y", dropout(x, 0.5, {1, draw})}}}));
  EXPECT_FAILS(Errc::not_found, "\"w\"", write({{{"x", x}}, {{"y", scaled}}}));
  EXPECT_FAILS(Errc::invalid_argument, "not among the inputs", write({{}, {{"y", x}}}));
  EXPECT_FAILS(Errc::invalid_argument, "both an input and an output",
               write({{{"x", x}}, {{"x", -x}}}));
  EXPECT_FAILS(Errc::invalid_argument, "\"z\" is the same value as another",
               write({{{"x", x}, {"z", x}}, {{"y", -x}}}));
  EXPECT_THAT(names_in(scratch.path()), testing::IsEmpty());
}

/// The inputs and outputs of the file that `signature` gives.
std::vector<std::string> written_ports(const Signature& signature) {
  const Scratch scratch;
  write_onnx(scratch / "a.onnx", signature);
  const OnnxModel model = read_onnx(scratch / "a.onnx");
  std::vector<std::string> ports;
  for (const auto* list : {&model.inputs(), &model.outputs()}) {
    for (const Port& port : *list) ports.push_back(to_string(port));
  }
  return ports;
}

TEST_F(OnnxExport, AxesShareANameOnlyIfTheyAreShownToBeEqual) {
  const Value a = input("a", f32, {any_dim, any_dim});
  const Value b = input("b", f32, {any_dim});
  const Value twice = concat({a, a}, 1);
  EXPECT_THAT(written_ports({{{"a", a}}, {{"x", transpose(twice, {1, 0})}, {"y", exp(twice)}}}),
              testing::ElementsAre("a: f32[batch, axis_1_of_a]", "x: f32[axis_0_of_x, batch]",
                                   "y: f32[batch, axis_0_of_x]"));
  // Either operand of the sum may have length 1.
  EXPECT_THAT(written_ports({{{"a", a}, {"b", b}}, {{"y", a + b}}}),
              testing::ElementsAre("a: f32[axis_0_of_a, axis_1_of_a]", "b: f32[axis_0_of_b]",
                                   "y: f32[axis_0_of_a, axis_1_of_y]"));
}

TEST_F(OnnxExport, InputsFromTheMiddleOfAGraphHaveAxesOfTheirOwn) {
  const Value x = input("x", f32, {any_dim});
  const Value a = exp(x);
  const Value b = -x;
  EXPECT_THAT(
      written_ports({{{"a", a}, {"b", b}}, {{"y", abs(b)}}}),
      testing::ElementsAre("a: f32[axis_0_of_a]", "b: f32[axis_0_of_b]", "y: f32[axis_0_of_b]"));
}

TEST_F(OnnxExport, APolicyOfTheFirstFormatStillRuns) {
  const auto folder = data_file("policy-v1");
  EXPECT_TRUE(are_near(
      Predictor(runtime, read_onnx(folder / "model.onnx")).run(read_npz(folder / "in.npz")),
      read_npz(folder / "out.npz")));
}

}  // namespace
}  // namespace troupe::test
