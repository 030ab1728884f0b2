#include <gmock/gmock.h>

#include <cmath>
#include <numbers>

#include <troupe/autodiff.hpp>
#include <troupe/ops.hpp>
#include <troupe/rl/distribution.hpp>

#include "engine/plan/interpreter.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/tensors.hpp"

namespace troupe::test {
namespace {

struct ManyDraws : testing::Test {
  /// `row`, repeated.
  Value rows(std::initializer_list<float> row) const {
    return broadcast_to(graph.constant(tensor(row)), {20'000, std::ssize(row)});
  }
  static std::vector<double> means(const Value& x) {
    return as_doubles(evaluate(mean(cast(x, f64), 0)));
  }
  static auto near(double margin, const std::vector<double>& wanted) {
    return testing::Pointwise(testing::DoubleNear(margin), wanted);
  }
  /// The entropy is the mean surprise of the distribution's own samples.
  void expect_consistent(const rl::Distribution& policy) const {
    EXPECT_THAT(means(-policy.log_prob(policy.sample(key))), near(0.03, means(policy.entropy())));
  }

  Graph graph;
  RandomKey key{7, graph.constant(scalar(std::int64_t{0}))};
};

TEST_F(ManyDraws, ChoicesOfUnequalSizeAreIndependentAndObeyTheirMask) {
  const Value logits = rows({0, std::log(3.F), 9, 0, 0, 5, 5});
  const Value allowed = greater(rows({1, 1, 0, 1, 1, 0, 0}), 0);
  const auto policy =
      rl::Distribution::multi_categorical(rl::mask_logits(logits, allowed), {2, 3, 2});
  const Value drawn = policy.sample(key);
  EXPECT_THAT(means(slice(drawn, {{.axis = 1, .end = 2}})), near(0.02, {0.75, 1.5}));
  EXPECT_EQ(evaluate(min(slice(drawn, {{.axis = 1, .begin = 1, .end = 2}}))).item<std::int64_t>(),
            1);
  EXPECT_THAT(means(policy.mode()), testing::ElementsAre(1, 1, 0));
  // The last choice has no allowed value, and counts as uniform.
  EXPECT_THAT(means(policy.log_prob(policy.mode())), near(1e-5, {std::log(0.75 * 0.5 * 0.5)}));
  expect_consistent(policy);
  for (const Value& loss : {sum(policy.entropy()), sum(policy.log_prob(drawn))}) {
    const std::vector<double> slopes = means(abs(gradients(loss, {logits})[0]));
    EXPECT_GT(slopes[0], 0.1);
    EXPECT_THAT((std::array{slopes[2], slopes[5], slopes[6]}), testing::Each(0));
  }
  EXPECT_FAILS(Errc::shape_mismatch, "each of 2 choices",
               rl::Distribution::multi_categorical(logits, {2, 3}));
}

TEST_F(ManyDraws, ASquashedGaussianStaysInItsBoxAndHasTheDensityOfItsSamples) {
  const Value center = graph.constant(tensor({22.F, 0.F}));
  const Value scale = graph.constant(tensor({4.F, 0.5F}));
  const auto policy =
      rl::Distribution::squashed_gaussian(rows({0.5F, -1}), rows({-1, -0.5F}), center, scale);
  const rl::Sample drawn = policy.rsample(key);
  EXPECT_LE(evaluate(max(abs(drawn.actions - center) / scale)).item<float>(), 1);
  EXPECT_LT(evaluate(max(abs(drawn.log_prob - policy.log_prob(drawn.actions)))).item<float>(),
            2e-3);
  EXPECT_THAT(means(policy.mode()), near(1e-5, {22 + (4 * std::tanh(0.5)), std::tanh(-1) / 2}));
  expect_consistent(policy);
  // Where tanh rounds to 1, the log-probability is still finite.
  const auto far =
      rl::Distribution::squashed_gaussian(rows({40, -40}), rows({0, 0}), center, scale);
  EXPECT_TRUE(std::isfinite(means(far.rsample(key).log_prob)[0]));
  EXPECT_TRUE(std::isfinite(means(far.log_prob(far.mode()))[0]));
}

TEST_F(ManyDraws, OnlyAReparameterizedSampleCarriesGradients) {
  const Value middle = rows({3});
  const Value log_deviation = rows({std::numbers::ln2_v<float>});
  const auto policy = rl::Distribution::gaussian(middle, log_deviation);
  // The mean square is 3^2 + 2^2, whose slopes are 2 * 3 and 2 * 2^2.
  const auto slopes = gradients(sum(square(policy.rsample(key).actions)), {middle, log_deviation});
  EXPECT_THAT(means(concat(slopes, 1)), near(0.3, {6, 8}));
  EXPECT_THAT(means(gradients(sum(policy.sample(key)), {middle})[0]), testing::Each(0));
  EXPECT_FAILS(Errc::no_gradient, "continuous", rl::Distribution::categorical(middle).rsample(key));
}

TEST_F(ManyDraws, AMixedActionIsItsChoicesAndThenItsNumbers) {
  const auto choices = rl::Distribution::multi_categorical(rows({0, 0, 0, 30}), {2, 2});
  const auto policy =
      rl::Distribution::mixed(choices, rl::Distribution::gaussian(rows({-5}), rows({0})));
  EXPECT_THAT(means(policy.sample(key)), near(0.03, {0.5, 1, -5}));
  EXPECT_THAT(means(policy.mode()), testing::ElementsAre(0, 1, -5));
  expect_consistent(policy);
  EXPECT_FAILS(Errc::invalid_argument, "rows of f32", rl::Distribution::mixed(choices, choices));
}

}  // namespace
}  // namespace troupe::test
