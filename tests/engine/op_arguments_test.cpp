// What the reference cases leave out, since they spell out every argument: the defaults, and the
// shorter ways to pass an argument.
#include <gmock/gmock.h>

#include <cmath>

#include <troupe/init.hpp>
#include <troupe/nn.hpp>
#include <troupe/ops.hpp>
#include <troupe/schedule.hpp>

#include "tests/support/tensors.hpp"

namespace troupe::test {
namespace {

class OpArguments : public testing::Test {
 protected:
  /// Compares the elements of `value`, whatever their type and shape.
  static testing::AssertionResult gives(const Value& value, const std::vector<double>& elements) {
    return is_near(evaluate(reshape(cast(value, f64), {any_dim})),
                   tensor(elements, {std::ssize(elements)}));
  }

  Graph graph;
  Value row = graph.constant(tensor({-1., 2.}));
  Value grid = graph.constant(tensor({1., 2., 3., 4.}, {2, 2}));
  Value image = reshape(grid, {1, 2, 2, 1});
};

TEST_F(OpArguments, SignIsMinusOneZeroOrOne) { EXPECT_TRUE(gives(sign(grid - 2), {-1, 0, 1, 1})); }

TEST_F(OpArguments, ActivationsHaveTheirUsualDefaults) {
  EXPECT_TRUE(gives(leaky_relu(row), {-0.01, 2}));
  EXPECT_TRUE(gives(elu(row), {std::expm1(-1), 2}));
  EXPECT_TRUE(gives(softmax(grid), {0.268941, 0.731059, 0.268941, 0.731059}));
}

TEST_F(OpArguments, ANumberMayStandOnEitherSideOfAValue) {
  EXPECT_TRUE(gives(maximum(row, 0), {0, 2}));
  EXPECT_TRUE(gives(row * Scalar(3), {-3, 6}));
  EXPECT_TRUE(gives(minimum(1, row), {-1, 1}));
  EXPECT_TRUE(gives(clip(row, 0, min(grid)), {0, 1}));
  EXPECT_TRUE(gives(where(less(row, 0), 7, row), {7, 2}));
}

TEST_F(OpArguments, AxesAreAllOneOrAList) {
  EXPECT_TRUE(gives(mean(grid), {2.5}));
  EXPECT_TRUE(gives(mean(grid, 0), {2, 3}));
  EXPECT_TRUE(gives(mean(grid, {0, 1}), {2.5}));
  EXPECT_TRUE(gives(max(grid, std::vector{-1}), {2, 4}));
}

TEST_F(OpArguments, FlattenKeepsTheFirstAxisByDefault) {
  EXPECT_EQ(flatten(image).shape(), Shape({1, 4}));
  EXPECT_EQ(unsqueeze(squeeze(image, 0), 1).shape(), Shape({2, 1, 2, 1}));
}

TEST_F(OpArguments, PoolingTakesTheChannelsLastByDefault) {
  EXPECT_TRUE(gives(max_pool2d(image), {4}));
  EXPECT_TRUE(gives(global_avg_pool2d(image), {2.5}));
  EXPECT_TRUE(
      gives(avg_pool2d(image, {.padding = {1, 1}, .count_padding = true}), {0.25, 0.5, 0.75, 1}));
}

TEST_F(OpArguments, BatchNormTakesTheChannelsLastByDefault) {
  const BatchNormResult result =
      batch_norm(grid, row, row, row, abs(row), {.training = true, .momentum = 0.5, .epsilon = 3});
  EXPECT_TRUE(gives(result.output, {-0.5, 1, -1.5, 3}));
  EXPECT_TRUE(gives(result.running_mean, {0.5, 2.5}));
  EXPECT_TRUE(gives(result.running_variance, {1.5, 2}));
}

TEST_F(OpArguments, ALossIsAMeanByDefault) { EXPECT_TRUE(gives(huber_loss(row, row * 0, 1), {1})); }

TEST_F(OpArguments, RandomNumbersLikeAValueAreThoseOfItsType) {
  const RandomKey key{.seed = 1, .draw = graph.constant(scalar(std::int64_t{0}))};
  EXPECT_TRUE(is_same(evaluate(random_uniform_like(grid, key)),
                      evaluate(random_uniform(grid.type(), key))));
  EXPECT_TRUE(
      is_same(evaluate(random_normal_like(grid, key)), evaluate(random_normal(grid.type(), key))));
}

TEST_F(OpArguments, InitializersTakeTheirBoundsOrTheirMeanAndDeviation) {
  const auto mean_square = [&](const Initializer& initializer) {
    return evaluate(mean(square(graph.constant(initializer({f64, {100, 100}}, 1))))).item<double>();
  };
  EXPECT_NEAR(mean_square(init::uniform(0, 3)), 3, 0.2);
  EXPECT_NEAR(mean_square(init::normal(1, 2)), 5, 0.3);
}

TEST_F(OpArguments, AnEmbeddingTakesAnInitializer) {
  const nn::Embedding words(graph, 2, 1, init::constant(3));
  EXPECT_TRUE(gives(words(graph.constant(tensor({1, 0}))), {3, 3}));
}

TEST(Schedule, OfANumberIsConstant) { EXPECT_EQ(optim::Schedule(0.5)(9), 0.5); }

}  // namespace
}  // namespace troupe::test
