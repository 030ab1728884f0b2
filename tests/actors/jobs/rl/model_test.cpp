#include "tests/support/environments.hpp"

namespace troupe::test {
namespace {

using Policies = OnStage;

LONG_STAGE_TEST(Policies, ANewPolicyExploresAllOfABoxWhereverItLies) {
  constexpr float most = std::numeric_limits<float>::max();
  constexpr float infinity = std::numeric_limits<float>::infinity();
  const rl::Box box{{18, -1e-6F, -3e9F, 5, -most, 100, -infinity},
                    {26, 1e-6F, -1e9F, 5, most, infinity, infinity}};
  const std::vector<double> centers{22, 0, -2e9, 5, 0, 100, 0};
  const std::vector<double> scales{4, 1e-6, 1e9, 5, 1, 100, 1};
  const Graph graph;
  const rl::Distribution policy =
      rl::box_policy(graph, box, graph.constant(Tensor::full({f32, {2000, 7}}, 0)));
  const Value drawn = policy.sample({1, graph.constant(scalar(std::int64_t{0}))});
  const Session session(runtime, graph);
  const std::vector<double> means = as_doubles(session.run({}, mean(drawn, 0)));
  const std::vector<double> spreads = as_doubles(session.run({}, sqrt(variance(drawn, 0))));
  for (std::size_t i = 0; i < centers.size(); ++i) {
    EXPECT_NEAR(means[i], centers[i], scales[i] / 10) << i;
    EXPECT_NEAR(spreads[i], scales[i], scales[i] / 10) << i;
  }
  EXPECT_FAILS(Errc::shape_mismatch, "the box has 1 numbers",
               rl::box_policy(graph, {{0}, {1}}, drawn));
  EXPECT_FAILS(Errc::invalid_argument, "low and a high", rl::box_policy(graph, {{1}, {0}}, drawn));
}

STAGE_TEST(Policies, TheirSignatureGivesTheLikeliestActionWithinTheBox) {
  const Graph graph;
  rl::EnvironmentSpec spec = Counting::spec(1);
  const rl::Box degrees{.low = {18}, .high = {26}};
  spec.actions = degrees;
  const Value x = graph.input("x", f32, {any_dim, 1});
  const Signature signature = rl::policy_signature(
      {.observations = x, .policy = rl::box_policy(graph, degrees, x), .value = squeeze(x, 1)},
      spec);
  const Feeds feeds{{signature.input("observations"), tensor({-1.F, 0.5F, 3.F}, {3, 1})}};
  EXPECT_TRUE(is_same(Session(runtime, graph).run(feeds, signature.output("action")),
                      tensor({18.F, 24.F, 26.F}, {3, 1})));
}

STAGE_TEST(Policies, OneOfCheckpointFormat1ActsAsBeforeOnceItIsMigrated) {
  const Checkpoint old{.tensors = {{"policy/log_deviation", tensor({0.F})}},
                       .metadata = {{"agent.format", "1"}}};
  const Graph graph;
  const rl::EnvironmentSpec spec = rl::builtin("Pendulum-v1");
  const Value action = rl::box_policy(graph.scope("policy"), std::get<rl::Box>(spec.actions),
                                      graph.constant(tensor({0.5F})))
                           .mode();
  const Session session(runtime, graph);
  session.variables().restore(graph.variables(), rl::migrate(old, spec).tensors);
  EXPECT_EQ(session.run({}, action).item<float>(), 0.5);
}

}  // namespace
}  // namespace troupe::test
