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

}  // namespace
}  // namespace troupe::test
