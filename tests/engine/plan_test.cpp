#include <gmock/gmock.h>

#include <troupe/autodiff.hpp>
#include <troupe/nn.hpp>
#include <troupe/ops.hpp>

#include "engine/plan/plan.hpp"
#include "tests/support/ops.hpp"

namespace troupe::test {
namespace {

using testing::ElementsAre;

class Plan : public testing::Test {
 protected:
  detail::Plan plan_for(const Value& fetch, detail::PlanOptions options = {}) const {
    return detail::compile({std::array{&detail::node_of(x)}, std::array{Tensor::full(x.type(), 1)},
                            std::array{&detail::node_of(fetch)}},
                           options);
  }

  std::vector<std::string_view> steps_for(const Value& fetch,
                                          detail::PlanOptions options = {}) const {
    std::vector<std::string_view> names;
    for (const detail::Step& step : plan_for(fetch, options).steps)
      names.push_back(step.origin->kind_name());
    return names;
  }

  Graph graph;
  Value x = graph.input("x", f32, {256, 256});
};

TEST_F(Plan, PrunesFoldsAndMerges) {
  const Value unfetched = log(x);
  const Value y = (exp(x) + exp(x)) * sqrt(graph.constant(scalar(4.F)));
  EXPECT_THAT(steps_for(y), ElementsAre("exp", "add", "mul"));
  EXPECT_EQ(steps_for(y, {.optimize = false}).size(), 5);
}

TEST_F(Plan, NeverMergesOrFoldsAUsersOp) {
  const Value one = graph.constant(scalar(1.F));
  EXPECT_THAT(steps_for(tap(one, [] {}) + tap(one, [] {})), ElementsAre("probe", "probe", "add"));
}

TEST_F(Plan, ReshapingIsNoStep) {
  EXPECT_THAT(steps_for(exp(unsqueeze(flatten(stop_gradient(x), 0), 0))), ElementsAre("exp"));
}

TEST_F(Plan, FusesBiasAndReluIntoAProductUnlessSomethingElseReadsIt) {
  const Value layer = nn::Dense(graph, 256, 8)(x);
  EXPECT_THAT(steps_for(relu(layer)), ElementsAre("matmul"));
  EXPECT_THAT(steps_for(relu(layer) * layer), ElementsAre("matmul", "relu", "mul"));
}

TEST_F(Plan, FusesAnyActivationAndTheGradientOfTanhIntoAProduct) {
  const Value hidden = tanh(nn::Dense(graph, 256, 256)(x));
  EXPECT_THAT(steps_for(exp(hidden)), ElementsAre("matmul", "exp"));
  const Value weights = graph.constant(Tensor::full(x.type(), 1));
  EXPECT_THAT(steps_for(gradients(matmul(hidden, weights), std::vector{x}, x)[0]),
              ElementsAre("matmul", "matmul", "matmul"));
}

TEST_F(Plan, AChainTakesTurnsWithTwoBuffers) {
  Value y = x;
  for (int i = 0; i < 1000; ++i) y = tanh(y);
  EXPECT_EQ(plan_for(y).arena_bytes, 2 * x.type().bytes());
}

TEST_F(Plan, BranchesThatCanRunTogetherShareNoBuffer) {
  const Value left = exp(sin(x));
  const Value right = exp(cos(x));
  EXPECT_EQ(plan_for(left + right).arena_bytes, 4 * x.type().bytes());
}

TEST_F(Plan, SplitsOnlyHeavyOpsAndOnlyAsFarAsAllowed) {
  EXPECT_EQ(plan_for(matmul(x, x), {.threads_per_op = 3}).steps[0].lanes, 3);
  EXPECT_EQ(plan_for(matmul(x, x), {.threads_per_op = 1}).steps[0].lanes, 1);
  EXPECT_EQ(plan_for(exp(max(x)), {.threads_per_op = 3}).steps.back().lanes, 1);
}

}  // namespace
}  // namespace troupe::test
