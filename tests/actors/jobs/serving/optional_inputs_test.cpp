// The inputs of an ONNX model that have an initializer.
#include "io/onnx/export/graph_writer.hpp"
#include "tests/support/models.hpp"

namespace troupe::test {
namespace {

struct OptionalInputs : OnStage {
  static Tensor column(float value) { return tensor({value}, {1, 1}); }

  /// A model that gives the maximum of its optional input "w", which is too large to be kept.
  static std::string large_model(float element) {
    const TensorType type{f32, {(1 << 20) + 1}};
    detail::onnx::GraphWriter writer;
    const std::string w = writer.add_tensor(Tensor::full(type, element), "w");
    writer.add_input({w, f32, Shape{any_dim}});
    writer.add_output({writer.claim("y"), f32}, writer.add_node("ReduceMax", {w}));
    return writer.finish({});
  }

  const std::filesystem::path path = data_file("onnx_ops/optional_inputs.onnx");
  const Tensor x = tensor({1.F, 2.F}, {1, 2});
};

STAGE_TEST(OptionalInputs, TakeTheirInitializersUnlessTheyAreFed) {
  const Predictor predictor = Predictor::load(runtime, path, {.max_plans = 1});
  EXPECT_EQ(predictor.inputs().size(), 1);
  EXPECT_EQ(to_string(predictor.optional_inputs().at(0)), "w: f32[2, columns]");
  const Tensor identity = tensor({1.F, 0.F, 0.F, 1.F}, {2, 2});
  for (int again = 0; again < 2; ++again) {
    EXPECT_TRUE(is_same(predictor.run({{"x", x}, {"b", tensor({0.F})}}).at("y"), column(21)));
    EXPECT_TRUE(is_same(predictor.run({{"x", x}, {"w", identity}}).at("y"),
                        tensor({101.F, 102.F}, {1, 2})));
    EXPECT_TRUE(is_same(predictor.run({{"x", x}}).at("y"), column(121)));
  }
  EXPECT_FAILS(Errc::shape_mismatch, "takes b: f32[1]", predictor.run({{"x", x}, {"b", x}}));
}

STAGE_TEST(OptionalInputs, KeepARequestOutOfEveryBatch) {
  const Batcher batcher(runtime, Predictor(runtime, read_onnx(path)));
  auto before = batcher.async_run({{"x", x}}, stage.capture());
  auto fed = batcher.async_run({{"x", x}, {"b", tensor({0.F})}}, stage.capture());
  auto after = batcher.async_run({{"x", x}}, stage.capture());
  stage.advance(std::chrono::seconds(1));
  EXPECT_TRUE(is_same(before.get().at("y"), column(121)));
  EXPECT_TRUE(is_same(fed.get().at("y"), column(21)));
  EXPECT_TRUE(is_same(after.get().at("y"), column(121)));
}

STAGE_TEST(OptionalInputs, AreNoVariablesOfAGraphThatGivesThemValues) {
  const Graph graph;
  const Signature model =
      import_onnx(graph, read_onnx(path), {.inputs = {{"b", graph.input("bias", f32, {1})}}});
  ASSERT_EQ(graph.variables().size(), 1);
  const Predictor predictor(runtime, Session(runtime, graph), model);
  EXPECT_TRUE(is_same(predictor.run({{"x", x}, {"b", tensor({1.F})}}).at("y"), column(22)));
}

TEST(OptionalInputsOfALargeModel, NeedItsFileUnchangedOnce) {
  const Scratch scratch;
  const Runtime runtime({.threads = 2});
  const std::string original = OptionalInputs::large_model(3);
  const Predictor predictor = Predictor::load(runtime, scratch.write("model.onnx", original));
  const NamedTensors fed{{"w", tensor({5.F})}};

  scratch.write("model.onnx", OptionalInputs::large_model(4));
  EXPECT_FAILS(Errc::io, "has changed since it was loaded", predictor.run(fed));
  scratch.write("model.onnx", original);
  EXPECT_TRUE(is_same(predictor.run(fed).at("y"), tensor({5.F})));
  std::filesystem::remove(scratch / "model.onnx");
  EXPECT_TRUE(is_same(predictor.run(fed).at("y"), tensor({5.F})));
  EXPECT_TRUE(is_same(predictor.run({}).at("y"), tensor({3.F})));
}

TEST(OptionalInputsOfALargeModel, CanBeCancelledWhileItsFileIsRead) {
  const Scratch scratch;
  const auto path = scratch.write("model.onnx", OptionalInputs::large_model(3));
  testkit::for_each_schedule(6, [&](testkit::Stage& stage) {
    const Predictor predictor = Predictor::load(stage.runtime(), path);
    auto cancelled = predictor.async_run({{"w", tensor({5.F})}}, stage.capture());
    auto kept = predictor.async_run({{"w", tensor({6.F})}}, stage.capture());
    for (int steps = stage.choose(3); steps > 0; --steps) stage.step();
    cancelled.cancel();
    stage.run_until_idle();
    EXPECT_TRUE(!cancelled.error() || cancelled.error_code() == Errc::cancelled);
    EXPECT_TRUE(is_same(kept.get().at("y"), tensor({6.F})));
  });
}

}  // namespace
}  // namespace troupe::test
