#include <cmath>

#include "engine/ops/random.hpp"
#include "tests/support/models.hpp"

namespace troupe::test {
namespace {

class OnnxRandom : public testing::Test {
 protected:
  static NamedTensors inputs(bool training) {
    const float never = -std::numeric_limits<float>::infinity();
    return {{"x", Tensor::full({f32, {4000}}, 0.25)},
            {"logits", tensor({1000.F, never, 1000 + std::log(3.F)}, {1, 3})},
            {"training", scalar(training)}};
  }
  static double mean_of(const Value& x) { return evaluate(mean(cast(x, f64))).item<double>(); }

  /// A graph's seed decides the numbers of the ops that have none.
  Predictor with_seed(std::uint64_t seed) const {
    const Graph graph({.seed = seed});
    const Signature signature = import_onnx(graph, model);
    return {runtime, Session(runtime, graph), signature};
  }

  Runtime runtime{{.threads = 2}};
  OnnxModel model = read_onnx(data_file("onnx_ops/random.onnx"));
};

TEST_F(OnnxRandom, EachOpHasItsDistribution) {
  const NamedTensors drawn = with_seed(1).run(inputs(true));
  const Graph graph;
  const auto output = [&](const char* name) { return graph.constant(drawn.at(name)); };
  EXPECT_NEAR(mean_of(output("normal")), 3, 0.15);
  EXPECT_NEAR(mean_of(square(output("normal") - 3)), 4, 0.4);
  EXPECT_NEAR(mean_of((output("normal") - 3) * (output("twin") - 3)), 0, 0.3);
  EXPECT_NEAR(evaluate(min(output("uniform"))).item<double>(), -0.99, 0.01);
  EXPECT_NEAR(evaluate(max(output("uniform"))).item<double>(), 2.99, 0.01);
  EXPECT_NEAR(mean_of(output("coins")), 0.25, 0.03);
  EXPECT_NEAR(mean_of(equal(output("classes"), 2)), 0.75, 0.03);
  EXPECT_EQ(mean_of(equal(output("classes"), 1)), 0);
  EXPECT_NEAR(mean_of(output("kept")), 0.25, 0.03);
  EXPECT_TRUE(is_same(drawn.at("dropped"), evaluate(cast(output("kept"), f32))));
  EXPECT_NE(drawn.at("steps").values<float>()[0], drawn.at("steps").values<float>()[1]);
}

TEST_F(OnnxRandom, EachRunDrawsAgainAndOnlyASeedRepeatsTheSeries) {
  const Predictor one(runtime, model);
  const Predictor other(runtime, model);
  const NamedTensors first = one.run(inputs(true));
  const NamedTensors others = other.run(inputs(true));
  for (const auto& [name, drawn] : one.run(inputs(true))) {
    EXPECT_FALSE(is_same(drawn, first.at(name))) << name;
    EXPECT_EQ(static_cast<bool>(is_same(others.at(name), first.at(name))), name == "seeded")
        << name;
  }
  EXPECT_TRUE(is_same(with_seed(7).run(inputs(true)), with_seed(7).run(inputs(true))));
}

TEST_F(OnnxRandom, DropoutOutsideTrainingKeepsEverything) {
  const NamedTensors drawn = with_seed(1).run(inputs(false));
  EXPECT_TRUE(is_same(drawn.at("dropped"), inputs(false).at("x")));
  EXPECT_TRUE(is_same(drawn.at("kept"), Tensor::full({boolean, {4000}}, 1)));
}

TEST_F(OnnxRandom, RequestsNeverShareTheirNoise) {
  const Batcher batcher(runtime, Predictor::load(runtime, data_file("onnx_ops/noisy_rows.onnx")));
  EXPECT_THAT(batcher.batch_axes().obstacle, testing::HasSubstr("its own random numbers"));
  const NamedTensors zeros{{"x", Tensor::full({f32, {1, 2}}, 0)}};
  EXPECT_FALSE(is_same(batcher.run(zeros), batcher.run(zeros)));
}

TEST_F(OnnxRandom, ALoopThatDrawsHasNoGradient) {
  const Value x = Graph().input("x", f32, {3});
  const auto step = [&](const std::vector<Value>& /*state*/, const std::vector<Value>& rows) {
    return Scanned{
        .outputs = {rows[0] * random_uniform_like(rows[0], {0, detail::next_draw(x.graph())})}};
  };
  EXPECT_FAILS(Errc::no_gradient, "the same random numbers",
               gradients(sum(scan(step, {}, {x}).outputs[0]), {x}));
}

}  // namespace
}  // namespace troupe::test
