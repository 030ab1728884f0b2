#include <fstream>

#include "tests/support/models.hpp"

namespace troupe::test {
namespace {

struct Predicting : OnStage {};

STAGE_TEST(Predicting, DescribesItsPortsAndItsPlans) {
  const Value x = Graph().input("x", f32, {any_dim});
  const Predictor doubles(runtime, Session(runtime, x.graph()), {{{"x", x}}, {{"y", x * 2}}});
  EXPECT_TRUE(doubles);
  EXPECT_FALSE(Predictor());
  EXPECT_EQ(to_string(doubles.inputs().at(0)), "x: f32[?]");
  EXPECT_EQ(to_string(doubles.outputs().at(0)), "y: f32[?]");
  EXPECT_EQ(doubles.plans().size(), 0);
  EXPECT_TRUE(is_same(doubles.run({{"x", tensor({1.F})}}).at("y"), tensor({2.F})));
  EXPECT_EQ(doubles.plans().size(), 1);
}

STAGE_TEST(Predicting, NamesAnInputThatIsMissingOrDoesNotFit) {
  const Predictor predictor(runtime, onnx_case("while_loop"));
  const Tensor x = tensor({1.F, 2.F});
  EXPECT_FAILS(Errc::invalid_argument, "limit: f32[] was not given", predictor.run({{"x", x}}));
  EXPECT_FAILS(Errc::not_found, R"(no input "y". It has "x", "limit")", predictor.run({{"y", x}}));
  EXPECT_FAILS(Errc::type_mismatch, "given f64[]",
               predictor.run({{"x", x}, {"limit", scalar(1.)}}));
}

STAGE_TEST(Predicting, LoadsAModelFromAFile) {
  EXPECT_EQ(Predictor::load(runtime, data_file("onnx_cases/endless/model.onnx")).inputs().size(),
            2);
  EXPECT_FAILS(Errc::not_found, "none.onnx", Predictor::load(runtime, data_file("none.onnx")));
}

STAGE_TEST(Predicting, ParsesAModelFromBytes) {
  std::ifstream file(data_file("onnx_cases/branch/model.onnx"), std::ios::binary);
  const std::vector<std::uint8_t> bytes(std::istreambuf_iterator<char>(file), {});
  const Tensor contents = tensor(bytes, {std::ssize(bytes)});
  const Predictor predictor = Predictor::parse(runtime, contents);
  EXPECT_EQ(predictor.plans().size(), 1);
  EXPECT_EQ(predictor.run({{"x", tensor({1.F, 2.F})}}).at("y").size(), 2);
  EXPECT_FAILS(Errc::bad_format, "the model's bytes",
               Predictor::parse(runtime, contents.rows(0, 40)));
}

STAGE_TEST(Predicting, StoppingCancelsTheRunsInProgressAndLaterOnes) {
  const Predictor predictor = Predictor::load(runtime, data_file("onnx_cases/endless/model.onnx"));
  const NamedTensors forever = {{"x", scalar(1.F)}, {"go", scalar(true)}};
  const auto running = predictor.async_run(forever, stage.capture());
  predictor.stop();
  stage.run_until_idle();
  EXPECT_EQ(running.error_code(), Errc::cancelled);
  EXPECT_FAILS(Errc::cancelled, "", predictor.run(forever));
  predictor.stop();
}

STAGE_TEST(Predicting, ALoadedModelIsCompiledAndNeedsNoOtherPlan) {
  const Predictor predictor = Predictor::load(runtime, data_file("onnx_cases/branch/model.onnx"));
  EXPECT_EQ(predictor.plans().size(), 1);
  for (const Tensor& x : {tensor({-1.F}), tensor({1.F, 2.F})})
    EXPECT_EQ(predictor.run({{"x", x}}).at("y").shape(), x.shape());
  EXPECT_EQ(predictor.plans().size(), 1);
  EXPECT_FAILS(Errc::bad_format, R"(shapes.onnx: MatMul "y")",
               Predictor::load(runtime, data_file("onnx_cases/refused/shapes.onnx")));
}

TEST(Loading, WeightsCountTowardTheScopeWhetherTheyArePackedOrNot) {
  constexpr std::int64_t each = std::int64_t{4} * 256 * 256;
  const Graph graph;
  const Value ids = graph.input("ids", i64, {any_dim});
  const auto weights = [&](float value) {
    return graph.constant(Tensor::full({f32, {256, 256}}, value));
  };
  const Scratch scratch;
  write_onnx(scratch / "model.onnx",
             {{{"ids", ids}}, {{"y", matmul(gather(weights(1), ids), weights(2))}}}, {});

  const Runtime runtime({.threads = 1});
  const MemoryScope memory = runtime.memory().nest({.max_bytes = 7 * each / 2});
  const Predictor first = Predictor::load(runtime, scratch / "model.onnx", {.memory = memory});
  EXPECT_EQ(memory.live_bytes() / each, 2);
  EXPECT_EQ(runtime.snapshot().bytes / each, 2);
  EXPECT_FAILS(Errc::out_of_memory, "weights",
               Predictor::load(runtime, scratch / "model.onnx", {.memory = memory}));
  EXPECT_EQ(memory.live_bytes() / each, 2);
  EXPECT_EQ(first.run({{"ids", tensor({std::int64_t{3}})}}).at("y").values<float>()[0], 512);
}

STAGE_TEST(Predicting, ALoadCanBeCancelledAtAnyPointAndLeavesNothingBehind) {
  const auto path = data_file("onnx_cases/nested_loops/model.onnx");
  const std::size_t actors = runtime.snapshot().children.size();
  {
    auto loading = Predictor::async_load(runtime, path, {}, stage.capture());
    for (int steps = stage.choose(8); steps > 0; --steps) stage.step();
    loading.cancel();
    stage.run_until_idle();
    if (loading.error()) {
      EXPECT_EQ(loading.error_code(), Errc::cancelled);
    } else {
      EXPECT_EQ(loading.get().plans().size(), 1);
    }
  }
  stage.run_until_idle();
  EXPECT_EQ(runtime.snapshot().children.size(), actors);

  auto at_once = Predictor::async_load(runtime, path, {}, stage.capture());
  at_once.cancel();
  EXPECT_FAILS(Errc::cancelled, "", at_once.get());
}

STAGE_TEST(Predicting, StoppingEndsItsRunsInASessionThatGoesOn) {
  const Graph graph;
  const Signature model = import_onnx(graph, onnx_case("endless"));
  const Session session(runtime, graph);
  const Supervisor team(runtime, {.name = "team"});
  const Predictor predictor(team, session, model);
  auto endless = predictor.async_run({{"x", scalar(1.F)}, {"go", scalar(true)}}, stage.capture());
  for (int steps = stage.choose(10); steps > 0; --steps) stage.step();
  team.stop();
  EXPECT_FAILS(Errc::cancelled, "", endless.get());
  EXPECT_FAILS(Errc::cancelled, "", predictor.run({{"x", scalar(1.F)}, {"go", scalar(false)}}));
  const Feeds feeds{{model.input("x"), scalar(2.F)}, {model.input("go"), scalar(false)}};
  EXPECT_EQ(session.run(feeds, model.output("y")).item<float>(), 2);
}

STAGE_TEST(Predicting, AnEndlessLoopCanBeCancelled) {
  const Predictor predictor(runtime, onnx_case("endless"));
  auto endless = predictor.async_run({{"x", scalar(1.F)}, {"go", scalar(true)}}, stage.capture());
  EXPECT_EQ(predictor.run({{"x", scalar(2.F)}, {"go", scalar(false)}}).at("y").item<float>(), 2);
  for (int steps = stage.choose(40); steps > 0; --steps) stage.step();
  endless.cancel();
  EXPECT_FAILS(Errc::cancelled, "", endless.get());
}

}  // namespace
}  // namespace troupe::test
