#include "tests/io/onnx/written_model.hpp"

namespace troupe::test {
namespace {

using OnnxExportOfRecurrent = WrittenGraph;

TEST_F(OnnxExportOfRecurrent, ALayerIsOneNodeAndIsReadBackAsTheFusedOp) {
  const Value x = input("x", f32, {any_dim, any_dim, 3});
  const RecurrentResult first = nn::Lstm(graph.scope("lstm"), 3, 5)(x);
  const RecurrentResult second = nn::Gru(graph.scope("gru"), 5, 2)(first.output, {.reverse = true});
  const NamedTensors batch{{"x", drawn({2, 4, 3})}};
  const OnnxModel model = expect_same_answers({second.output, second.hidden, first.cell},
                                              {batch, {{"x", drawn({1, 7, 3})}}});
  EXPECT_EQ(model.ops().at("LSTM"), 1);
  EXPECT_EQ(model.ops().at("GRU"), 1);
  EXPECT_FALSE(model.ops().contains("MatMul"));

  const Predictor predictor(runtime, model);
  predictor.run(batch);
  std::multiset<std::string> ops;
  const std::vector<PlanInfo> plans = predictor.plans();
  for (const PlacedOp& placed : plans.at(0).ops)
    ops.insert(placed.op.substr(0, placed.op.find(' ')));
  EXPECT_EQ(ops.count("lstm"), 1);
  EXPECT_EQ(ops.count("gru"), 1);
}

TEST_F(OnnxExportOfRecurrent, StatesAndLengthsMayBeInputs) {
  const Value x = input("x", f32, {any_dim, any_dim, 3});
  RecurrentOptions options{.hidden = input("hidden", f32, {any_dim, 2}),
                           .lengths = input("lengths", i64, {any_dim}),
                           .time_major = true};
  const RecurrentResult gated = nn::Gru(graph.scope("gru"), 3, 2)(x, options);
  options.cell = graph.variable("cell", drawn({1, 2}));
  options.reverse = true;
  const auto [output, hidden, cell] = nn::Lstm(graph.scope("lstm"), 3, 2)(x, options);
  expect_same_answers({gated.output, gated.hidden, output, hidden, cell},
                      {{{"x", drawn({4, 3, 3})},
                        {"hidden", drawn({3, 2})},
                        {"lengths", tensor<std::int64_t>({2, 0, 3})}}});
}

TEST_F(OnnxExportOfRecurrent, TheOpNeedsNoProductBeforeIt) {
  const Value x = input("x", f32, {any_dim, any_dim, 8});
  const Value output = lstm(x, graph.constant(drawn({2, 8}))).output;
  EXPECT_EQ(expect_same_answers({output}, {{{"x", drawn({2, 3, 8})}}}).ops().at("LSTM"), 1);
}

TEST_F(OnnxExportOfRecurrent, GradientsAndF64AreWrittenAsScans) {
  const Value x = input("x", f32, {any_dim, any_dim, 6});
  const Value weights = graph.constant(drawn({2, 6}));
  const Value bias = graph.constant(drawn({6}));
  const Value precise = gru(cast(x, f64), cast(weights, f64), cast(bias, f64)).hidden;
  const Value slope = gradients(sum(gru(x, weights, bias).output), {weights})[0];
  const OnnxModel model = expect_same_answers({precise, slope}, {{{"x", drawn({2, 3, 6})}}});
  EXPECT_FALSE(model.ops().contains("GRU"));
}

}  // namespace
}  // namespace troupe::test
