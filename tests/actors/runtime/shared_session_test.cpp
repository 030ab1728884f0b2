#include "tests/support/models.hpp"
#include "tests/support/ranks.hpp"
#include "tests/support/regression.hpp"

namespace troupe::test {
namespace {

/// Trains with a loop such as a user would write, and returns the variables.
NamedTensors run_own_loop(Runtime& runtime, const Cluster& cluster, const Regression& model) {
  const std::vector<Variable> weights = model.graph.trainable_variables();
  const Value step = optim::Optimizer(model.graph.scope("adam"), weights, optim::Adam{.rate = 0.05})
                         .apply(optim::clip_by_global_norm(gradients(model.loss, weights), 0.5));
  const Session session(runtime, model.graph);
  if (cluster.rank() > 0) session.run({}, assign(weights[0], weights[0] * 2));
  const InputStage stage(runtime, "train", Regression::batches().repeat());
  cluster.share(session, stage);
  stage.start();
  for (int i = 0; i < 20; ++i) {
    const Record batch = stage.pop();
    session.run({{model.x, batch[0]}, {model.y, batch[1]}}, {model.loss, step});
  }
  return model.variables_in(session);
}

TEST(SharedSessions, StartFromTheFirstRankAndClipTheGradientOfTheWholeBatch) {
  std::array<NamedTensors, 3> results;
  const auto program = [&](Runtime& runtime, const Cluster& cluster) {
    results.at(cluster.rank()) = run_own_loop(runtime, cluster, Regression());
  };
  on_threads(1, program);
  const NamedTensors alone = results[0];
  on_threads(3, program);
  for (const NamedTensors& result : results) {
    EXPECT_TRUE(is_same(result, results[0]));
    EXPECT_TRUE(are_near(result, alone, rounding));
  }
}

TEST(SharedSessions, FailEverywhereIfOneRankDiffersOrFails) {
  on_threads(2, [](Runtime& runtime, const Cluster& cluster) {
    EXPECT_FAILS(Errc::invalid_argument, "rank 1: it disagrees with rank 0",
                 run_own_loop(runtime, cluster, Regression(3 + cluster.rank())));
  });
  on_threads(2, [](Runtime& runtime, const Cluster& cluster) {
    const Regression model(3, [rank = cluster.rank(), runs = 0]() mutable {
      if (rank == 1 && ++runs == 3) throw std::range_error("a bad row");
    });
    EXPECT_FAILS(Errc::failed, "a bad row", run_own_loop(runtime, cluster, model));
  });
}

}  // namespace
}  // namespace troupe::test
