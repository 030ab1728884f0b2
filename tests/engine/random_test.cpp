#include <gmock/gmock.h>

#include <troupe/autodiff.hpp>
#include <troupe/init.hpp>
#include <troupe/ops.hpp>

#include "tests/support/errors.hpp"
#include "tests/support/tensors.hpp"

namespace troupe::test {
namespace {

class Random : public testing::Test {
 protected:
  RandomKey key(std::uint64_t seed, std::int64_t draw) const {
    return {seed, graph.constant(scalar(draw))};
  }
  static double number(const Value& value) { return as_doubles(evaluate(value))[0]; }

  Graph graph;
};

TEST_F(Random, TheKeyAloneDecidesTheNumbers) {
  const auto draw = [&](const RandomKey& with) {
    return evaluate(random_normal({f32, {33}}, with));
  };
  EXPECT_TRUE(is_same(draw(key(1, 5)), draw(key(1, 5))));
  EXPECT_FALSE(is_same(draw(key(1, 5)), draw(key(1, 6))));
  EXPECT_FALSE(is_same(draw(key(1, 5)), draw(key(2, 5))));
}

TEST_F(Random, HasTheRightMoments) {
  for (const DType dtype : {f32, f64}) {
    const Value uniform = random_uniform({dtype, {100'000}}, key(1, 0));
    EXPECT_THAT(number(min(uniform)), testing::AllOf(testing::Ge(0), testing::Lt(1e-3)));
    EXPECT_THAT(number(max(uniform)), testing::AllOf(testing::Gt(1 - 1e-3), testing::Lt(1)));
    EXPECT_NEAR(number(mean(uniform)), 0.5, 0.004);
    EXPECT_NEAR(number(variance(uniform, 0)), 1.0 / 12, 0.001);
    const Value normal = random_normal_like(uniform, key(2, 0));
    EXPECT_NEAR(number(mean(normal)), 0, 0.013);
    EXPECT_NEAR(number(mean(square(normal))), 1, 0.02);
    EXPECT_NEAR(number(mean(pow(normal, 4))), 3, 0.13);
  }
}

TEST_F(Random, DropoutKeepsTheMeanAndItsGradientHasTheSameMask) {
  const Value ones = graph.constant(Tensor::full({f32, {50'000}}, 1));
  const Value dropped = dropout(ones, 0.75, key(3, 0));
  EXPECT_THAT(as_doubles(evaluate(dropped)), testing::Each(testing::AnyOf(0, 4)));
  EXPECT_NEAR(number(mean(dropped)), 1, 0.03);
  EXPECT_TRUE(is_same(evaluate(gradients(sum(dropped), {ones})[0]), evaluate(dropped)));
  EXPECT_TRUE(is_same(evaluate(dropout(ones, 0, key(3, 0))), evaluate(ones)));
  EXPECT_FAILS(Errc::invalid_argument, "1.5", dropout(ones, 1.5, key(3, 0)));
}

TEST_F(Random, InitializersScaleByTheFan) {
  const TensorType filter{f32, {3, 3, 40, 60}};
  const Value glorot = graph.variable("glorot", filter, init::glorot_uniform());
  EXPECT_NEAR(number(max(abs(glorot))), std::sqrt(6.0 / (360 + 540)), 1e-4);
  EXPECT_NEAR(number(mean(square(graph.variable("he", filter, init::he_normal())))), 2.0 / 360,
              2e-4);
  EXPECT_NEAR(number(min(graph.variable("uniform", filter, init::uniform(2, 3)))), 2, 1e-3);
  EXPECT_NEAR(number(mean(graph.variable("normal", filter, init::normal(5, 0.1)))), 5, 3e-3);
}

}  // namespace
}  // namespace troupe::test
