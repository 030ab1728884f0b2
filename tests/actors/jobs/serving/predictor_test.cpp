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
