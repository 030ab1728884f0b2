#include <gmock/gmock.h>

#include <troupe/autodiff.hpp>
#include <troupe/nn.hpp>
#include <troupe/ops.hpp>
#include <troupe/optim.hpp>

#include "engine/plan/bound_block.hpp"
#include "engine/plan/compiler.hpp"
#include "engine/plan/fold_cache.hpp"
#include "tests/support/ops.hpp"

namespace troupe::test {
namespace {

using testing::ElementsAre;

class Plan : public testing::Test {
 protected:
  detail::Plan plan_for(const Value& fetch, detail::PlanOptions options = {}) const {
    return detail::compile({std::array{&detail::node_of(x)}, std::array{&detail::node_of(fetch)}},
                           options);
  }

  /// The only block of the plan, bound to the shape of `x`.
  const detail::BoundBlock& bound_for(const Value& fetch, detail::PlanOptions options = {}) {
    const detail::Plan& plan = memory.make<detail::Plan>(plan_for(fetch, options));
    EXPECT_EQ(plan.blocks.size(), 1);
    std::vector<detail::Register> registers(plan.registers);
    registers[0].type = x.type();
    for (const auto& fixed : plan.fixed) registers[fixed.place].type = fixed.type;
    return detail::bind(plan, plan.blocks.at(0), registers, memory);
  }

  /// The ops of a group are joined by spaces.
  std::vector<std::string> steps_for(const Value& fetch, detail::PlanOptions options = {}) {
    std::vector<std::string> names;
    for (const detail::Step& step : bound_for(fetch, options).steps) {
      std::string& name = names.emplace_back(step.origin->kind_name());
      for (const detail::Node* op : step.followers) name.append(" ").append(op->kind_name());
    }
    return names;
  }

  Value ones(const Shape& shape) const { return graph.constant(Tensor::full({f32, shape}, 1)); }

  detail::BindMemory memory;
  Graph graph;
  Value x = graph.input("x", f32, {256, 256});
};

TEST_F(Plan, PrunesFoldsAndMerges) {
  const Value unfetched = log(x);
  const Value y = (exp(x) + exp(x)) * sqrt(graph.constant(scalar(4.F)));
  EXPECT_THAT(steps_for(y), ElementsAre("exp add mul"));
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

TEST_F(Plan, FusesGeluAndSiluIntoAProduct) {
  const Value layer = matmul(x, ones({256, 256})) + ones({256});
  for (const Value& y : {gelu(layer), gelu_tanh(layer), silu(layer)})
    EXPECT_THAT(steps_for(y), ElementsAre("matmul"));
}

TEST_F(Plan, DividesAProductOfOneRowOnlyIfTheWeightsDoNotFitInTheCache) {
  x = graph.input("row", f32, {1, 448});
  const auto lanes_with = [&](int layers) {
    Value y = x;
    for (int i = 0; i < layers; ++i)
      y = matmul(y, graph.constant(Tensor::full({f32, {448, 448}}, i)));
    return bound_for(y, {.isa = kernels::widest_isa(), .threads_per_op = 2}).steps.at(0).lanes;
  };
  EXPECT_EQ(lanes_with(1), 1);
  EXPECT_EQ(lanes_with(3), 2);
}

TEST_F(Plan, FoldsBatchNormAResidualAndAReluIntoAConvolution) {
  const Value images = reshape(x, {1, 64, 64, 16});
  const Value each = ones({16});
  const Value maps = conv2d(images, ones({3, 3, 16, 16}), each, {.padding = {1, 1}});
  EXPECT_THAT(steps_for(relu(batch_norm(maps, each, each, each, each).output + images)),
              ElementsAre("conv2d"));
}

TEST_F(Plan, AttentionLayerNormAndGeluAreOneStepEach) {
  const Value heads = reshape(x, {8, 256, 32});
  EXPECT_THAT(steps_for(matmul(softmax(matmul(heads, heads, {false, true}) / 6), heads)),
              ElementsAre("matmul div softmax matmul"));
  EXPECT_EQ(steps_for(layer_norm(x, ones({256}), ones({256})), {.threads_per_op = 2}).size(), 1);
  EXPECT_EQ(steps_for(gelu(x)).size(), 1);
}

TEST_F(Plan, TheLargeMapsOfAPooledConvolutionNeverLeaveTheCache) {
  const Value filter = graph.variable("filter", Tensor::full({f32, {3, 3, 1, 32}}, 1));
  const Value maps = relu(conv2d(reshape(x, {64, 32, 32, 1}), filter, {.padding = {1, 1}}));
  const Value loss = square(sum(max_pool2d(maps)));
  EXPECT_LT(bound_for(gradients(loss, std::vector{filter})[0]).arena_bytes, maps.type().bytes());
}

TEST_F(Plan, PlansShareOnePackedCopyOfTransposedWeights) {
  const auto ledger = std::make_shared<detail::Ledger>(Device::cpu());
  detail::FoldCache folds;
  const detail::PlanOptions options{.ledger = ledger.get(), .folds = &folds};
  const Value weights = transpose(ones({256, 256}), {1, 0});
  const detail::Plan first = plan_for(matmul(x, weights), options);
  const std::int64_t peak = ledger->peak_bytes();
  const detail::Plan second = plan_for(matmul(slice(x, {{0, 0, 3}}), weights), options);
  EXPECT_EQ(ledger->live_bytes(), weights.type().bytes());
  EXPECT_EQ(ledger->peak_bytes(), peak);
}

TEST_F(Plan, AChainTakesTurnsWithTwoBuffers) {
  Value y = x;
  for (int i = 0; i < 1000; ++i) y = cumsum(y, 0);
  EXPECT_EQ(bound_for(y).arena_bytes, 2 * x.type().bytes());
}

TEST_F(Plan, BranchesThatCanRunTogetherShareNoBuffer) {
  const Value left = cumsum(cumsum(x, 0), 0);
  const Value right = cumsum(cumsum(x, 1), 1);
  EXPECT_EQ(bound_for(left + right).arena_bytes, 4 * x.type().bytes());
}

TEST_F(Plan, BranchesShareBuffersOnOneThread) {
  const Value left = cumsum(cumsum(x, 0), 0);
  const Value right = cumsum(cumsum(x, 1), 1);
  EXPECT_EQ(bound_for(left + right, {.has_one_thread = true}).arena_bytes, 3 * x.type().bytes());
}

TEST_F(Plan, SmallOpsStayInAGroupOnlyIfTheyLeadToLargeOnes) {
  const Value total = log(sum(exp(x), 1, {.keep_dims = true}));
  EXPECT_THAT(steps_for(square(total)), ElementsAre("exp sum", "log", "square"));
  EXPECT_THAT(steps_for(x - total), ElementsAre("exp sum log sub"));
}

TEST_F(Plan, AGlobalNormTakesThreeStepsForAnyNumberOfValues) {
  std::vector<Value> values(20);
  for (int i = 0; Value & value : values)
    value = graph.variable(std::to_string(i++), Tensor::full({f32, {3}}, 1));
  EXPECT_EQ(steps_for(optim::global_norm(values)).size(), 3);
}

TEST_F(Plan, SplitsOnlyHeavyOpsAndOnlyAsFarAsAllowed) {
  EXPECT_EQ(bound_for(matmul(x, x), {.threads_per_op = 3}).steps[0].lanes, 3);
  EXPECT_EQ(bound_for(matmul(x, x), {.threads_per_op = 1}).steps[0].lanes, 1);
  EXPECT_EQ(bound_for(exp(max(x)), {.threads_per_op = 3}).steps.back().lanes, 1);
}

}  // namespace
}  // namespace troupe::test
