#include <gtest/gtest.h>

#include <cmath>

#include <troupe/autodiff.hpp>
#include <troupe/ops.hpp>
#include <troupe/optim.hpp>

#include "engine/plan/interpreter.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/tensors.hpp"

namespace troupe::test {
namespace {

TEST(Schedule, FollowsItsFormula) {
  EXPECT_DOUBLE_EQ(optim::linear_decay(1, 0.2, 4)(1), 0.8);
  EXPECT_DOUBLE_EQ(optim::linear_decay(1, 0.2, 4)(9), 0.2);
  EXPECT_DOUBLE_EQ(optim::cosine_decay(1, 0, 3)(1), 0.75);
  EXPECT_NEAR(optim::cosine_decay(1, 0, 3)(7), 0, 1e-15);
  EXPECT_DOUBLE_EQ(optim::step_decay(1, 0.5, 10)(9), 1);
  EXPECT_DOUBLE_EQ(optim::step_decay(1, 0.5, 10)(20), 0.25);
  const optim::Schedule warm = optim::warm_up(4, optim::linear_decay(2, 0, 2));
  EXPECT_DOUBLE_EQ(warm(0), 0.5);
  EXPECT_DOUBLE_EQ(warm(4), 2);
  EXPECT_DOUBLE_EQ(warm(5), 1);
  EXPECT_FAILS(Errc::invalid_argument, "0", optim::linear_decay(1, 0, 0));
}

TEST(Optimizer, TakesEachRateFromItsScheduleAndStopsAtABadOne) {
  const Graph graph;
  const Variable w = graph.variable("w", scalar(0.0));
  const optim::Optimizer sgd(graph.scope("sgd"), {w}, optim::Sgd{.rate = [](std::int64_t step) {
                               return 2.5 - static_cast<double>(step);
                             }});
  const Value update = sgd.minimize(w);
  detail::VariableTable variables;
  for (int i = 0; i < 3; ++i) interpret({}, {update}, variables, {});
  EXPECT_FAILS(Errc::invalid_argument, "step 3 is -0.5", interpret({}, {update}, variables, {}));

  const auto after = interpret({}, {w, sgd.steps()}, variables, {});
  EXPECT_EQ(after[0].item<double>(), -4.5);
  EXPECT_EQ(after[1].item<std::int64_t>(), 3);
}

TEST(GlobalNorm, CoversValuesOfEverySizeAndTypeAndHasAGradient) {
  const Graph graph;
  const auto filled = [&](DType dtype, const Shape& shape, double value) {
    return graph.variable(to_string(shape), Tensor::full({dtype, shape}, value));
  };
  const std::vector<Value> values{filled(f32, {}, 3), filled(f32, {0}, 7), filled(f64, {2, 2}, -5),
                                  filled(f32, {2048}, 0.5), filled(f16, {4, 1301}, 0.5)};
  const double norm = std::sqrt(9 + 100 + 512 + 1301);
  std::vector<Value> fetches = gradients(optim::global_norm(values), {values[0], values[2]});
  fetches.push_back(optim::global_norm(values));
  detail::VariableTable variables;
  const std::vector<Tensor> results = detail::interpret(Feeds(), fetches, variables, {});
  EXPECT_NEAR(results[0].item<float>(), 3 / norm, 1e-7);
  EXPECT_NEAR(results[1].values<double>()[3], -5 / norm, 1e-7);
  EXPECT_FLOAT_EQ(results[2].item<float>(), static_cast<float>(norm));
}

TEST(Optimizer, RefusesWhatCannotWork) {
  const Graph graph;
  const Variable w = graph.variable("w", tensor({1.F, 2.F}));
  EXPECT_FAILS(Errc::invalid_argument, "beta",
               optim::Optimizer(graph, {w}, optim::Adam{.beta1 = 1}));
  EXPECT_FAILS(Errc::invalid_argument, "parameter", optim::Optimizer(graph, {}, optim::Sgd{}));
  const optim::Optimizer sgd(graph, {w}, optim::Sgd{});
  EXPECT_FAILS(Errc::shape_mismatch, "\"w\"", sgd.apply({sum(w)}));
  EXPECT_FAILS(Errc::invalid_argument, "2 gradients", sgd.apply({w, w}));
}

}  // namespace
}  // namespace troupe::test
