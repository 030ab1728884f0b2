#include <gmock/gmock.h>

#include <limits>

#include <troupe/autodiff.hpp>
#include <troupe/init.hpp>
#include <troupe/ops.hpp>
#include <troupe/rl/normalizer.hpp>
#include <troupe/rl/ppo_loss.hpp>

#include "engine/plan/interpreter.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/tensors.hpp"

namespace troupe::test {
namespace {

using testing::DoubleNear;
using testing::ElementsAre;

TEST(ValueTargets, BootstrapFromTheFinalObservationOnlyIfTheEpisodeWasCutShort) {
  const auto target = [](bool terminated, bool truncated, bool corrects) {
    const Graph graph;
    const rl::Outcomes outcomes{
        graph.constant(tensor({1.F, 100.F})), graph.constant(tensor({0.5F, 7.F})),
        graph.constant(tensor({2.F, 3.F})), graph.constant(tensor({terminated, false})),
        graph.constant(tensor({truncated, false}))};
    const rl::Targets targets =
        corrects ? rl::vtrace(outcomes, graph.constant(tensor({0.F, 0.F})), {.gamma = 0.9})
                 : rl::gae(outcomes, {.gamma = 0.9});
    EXPECT_NEAR(as_doubles(evaluate(targets.value - targets.advantage))[0], 0.5, 1e-6);
    return as_doubles(evaluate(targets.value))[0];
  };
  for (const bool corrects : {false, true}) {
    EXPECT_NEAR(target(false, true, corrects), 2.8, 1e-6);
    EXPECT_NEAR(target(true, false, corrects), 1, 1e-6);
    EXPECT_NEAR(target(true, true, corrects), 1, 1e-6);
  }
}

TEST(ValueTargets, PassNoGradientAndRefuseABroadcast) {
  const Graph graph;
  const Value x = graph.constant(tensor({1.F, 2.F}));
  const Value ends = graph.constant(tensor({false, false}));
  for (const rl::Targets& targets :
       {rl::gae({x, x, x, ends, ends}), rl::vtrace({x, x, x, ends, ends}, x)})
    EXPECT_THAT(as_doubles(evaluate(gradients(sum(targets.value + targets.advantage), {x})[0])),
                ElementsAre(0, 0));
  EXPECT_FAILS(Errc::shape_mismatch, "f32[2] and f32[2, 1]",
               rl::gae({x, unsqueeze(x, 1), x, ends, ends}));
  EXPECT_FAILS(Errc::invalid_argument, "gamma", rl::gae({x, x, x, ends, ends}, {.gamma = 99}));
}

TEST(ValueTargets, IgnoreTheNextValueOfATerminatedStep) {
  const Graph graph;
  const Value x = graph.constant(tensor({1.F, 2.F}));
  const Value ends = graph.constant(tensor({true, true}));
  const Value junk = full_like(x, std::numeric_limits<double>::quiet_NaN());
  const rl::Outcomes outcomes{3 * x, x, junk, ends, ends};
  for (const rl::Targets& targets : {rl::gae(outcomes), rl::vtrace(outcomes, 0 * x)})
    EXPECT_THAT(as_doubles(evaluate(targets.advantage)), ElementsAre(2, 4));
}

TEST(RlOps, RefuseABroadcastThatOnlyTheFeedsShow) {
  const Graph graph;
  const Value x = graph.constant(tensor({1.F, 2.F}));
  const Value ends = greater(x, 1);
  const Value open = graph.input("open", f32, {any_dim});
  const rl::Distribution policy = rl::Distribution::gaussian(unsqueeze(x, 1), 0 * sum(x));
  const auto loss = [&](const Value& value, const Value& old_log_prob, const Value& old_value,
                        const Value& advantage) {
    const rl::PpoBatch batch{unsqueeze(x, 1), old_log_prob, old_value, {advantage, value}};
    return rl::ppo_loss(policy, value, batch, {.value_clip = 1}).total;
  };
  for (const Value& fetch :
       {rl::gae({x, open, x, ends, ends}).value, rl::gae({x, x, open, ends, ends}).value,
        rl::gae({x, x, x, greater(open, 0), ends}).value,
        rl::gae({x, x, x, ends, greater(open, 0)}).value,
        rl::vtrace({x, x, x, ends, ends}, open).value, policy.log_prob(unsqueeze(open, 1)),
        loss(open, x, x, x), loss(x, open, x, x), loss(x, x, open, x), loss(x, x, x, open),
        rl::Normalizer(graph, {2})(unsqueeze(open, 0))}) {
    EXPECT_FAILS(Errc::shape_mismatch, "", evaluate(fetch, {{open, tensor({1.F})}}));
    EXPECT_NO_THROW(evaluate(fetch, {{open, tensor({1.F, 2.F})}}));
  }
}

TEST(PpoLosses, LeaveTheAdvantageOfASingleRowAsItIs) {
  const Value x = Graph().constant(tensor({3.F}));
  const rl::Distribution policy = rl::Distribution::gaussian(unsqueeze(x, 1), 0 * x);
  const rl::PpoBatch batch{policy.mode(), policy.log_prob(policy.mode()), x, {x, x}};
  EXPECT_EQ(evaluate(rl::ppo_loss(policy, x, batch).policy).item<float>(), -3);
}

TEST(Distributions, ACategoricalOneDrawsInProportionAndNeverWhatIsRuledOut) {
  const Graph graph;
  const Value logits = log(graph.constant(tensor({0.1F, 0.F, 0.6F, 0.3F})));
  const rl::Distribution many = rl::Distribution::categorical(broadcast_to(logits, {20'000, 4}));
  const Value drawn = many.sample({1, graph.constant(scalar(std::int64_t{0}))});
  EXPECT_THAT(as_doubles(evaluate(mean(one_hot(drawn, 4), 0))),
              ElementsAre(DoubleNear(0.1, 0.01), 0, DoubleNear(0.6, 0.01), DoubleNear(0.3, 0.01)));

  const rl::Distribution one = rl::Distribution::categorical(logits);
  EXPECT_EQ(evaluate(one.mode()).item<std::int64_t>(), 2);
  EXPECT_NEAR(evaluate(one.entropy()).item<float>(), 0.897946, 1e-5);
  EXPECT_EQ(as_doubles(evaluate(gradients(one.entropy(), {logits})[0]))[1], 0);
}

TEST(Distributions, AGaussianOneDrawsWithItsMeanAndDeviation) {
  const Graph graph;
  const rl::Distribution many =
      rl::Distribution::gaussian(broadcast_to(graph.constant(tensor({3.F, -1.F})), {20'000, 2}),
                                 log(graph.constant(tensor({0.5F, 2.F}))));
  const Value drawn = many.sample({1, graph.constant(scalar(std::int64_t{0}))});
  EXPECT_TRUE(is_near(evaluate(mean(drawn, 0)), tensor({3.F, -1.F}), {0, 0.05}));
  EXPECT_TRUE(is_near(evaluate(variance(drawn, 0)), tensor({0.25F, 4.F}), {0.04, 0}));
  EXPECT_FAILS(Errc::shape_mismatch, "and f32[20000] must", many.log_prob(sum(drawn, 1)));
}

TEST(Normalizers, UseAllThatTheyHaveBeenShown) {
  const Graph graph;
  const rl::Normalizer normalizer(graph, {2}, 5);
  const Value x = graph.input("x", f32, {any_dim, 2});
  detail::VariableTable variables;
  const auto run = [&](const Feeds& feeds, const Value& fetch) {
    return interpret(feeds, {fetch}, variables, {})[0];
  };
  EXPECT_TRUE(
      is_near(run({{x, tensor({3.F, 9.F}, {1, 2})}}, normalizer(x)), tensor({3.F, 5.F}, {1, 2})));
  run({{x, tensor({1001.F, 7.F}, {1, 2})}}, normalizer.update(x));
  run({{x, tensor({1005.F, 7.F, 1001.F, 7.F, 1005.F, 7.F}, {3, 2})}}, normalizer.update(x));
  EXPECT_TRUE(is_near(run({{x, tensor({1007.F, 7.F, 0.F, 8.F}, {2, 2})}}, normalizer(x)),
                      tensor({2.F, 0.F, -5.F, 5.F}, {2, 2})));
  EXPECT_EQ(normalizer.sums.dtype(), f64);
  EXPECT_FAILS(Errc::shape_mismatch, "rows of [2]", normalizer(sum(x, 0)));
}

TEST(OrthogonalWeights, HaveOrthogonalColumnsOrRowsOfTheGain) {
  for (const Shape& shape : {Shape{9, 3}, Shape{3, 9}, Shape{3, 3}}) {
    const Value w = Graph().constant(init::orthogonal(2)({f32, shape}, 1));
    EXPECT_TRUE(is_near(evaluate(matmul(w, w, {shape[0] > 3, shape[0] == 3})),
                        tensor({4.F, 0.F, 0.F, 0.F, 4.F, 0.F, 0.F, 0.F, 4.F}, {3, 3})));
  }
}

TEST(OrthogonalWeights, AreOrthogonalAcrossTheBlocksThatAreComputedTogether) {
  constexpr std::int64_t count = 37;
  const Value w = Graph().constant(init::orthogonal()({f32, {50, count}}, 1));
  const auto identity = Tensor::generate<float>({count, count}, [](std::span<float> out) {
    for (std::int64_t i = 0; i < count * count; ++i) out[i] = i % (count + 1) == 0 ? 1 : 0;
  });
  EXPECT_TRUE(is_near(evaluate(matmul(w, w, {true, false})), identity));
}

}  // namespace
}  // namespace troupe::test
