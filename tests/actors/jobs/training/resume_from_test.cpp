#include "tests/support/actors.hpp"
#include "tests/support/files.hpp"

namespace troupe::test {
namespace {

TEST(TrainingResumeFrom, StandsInForTheDirectoryAndGivesTheWeightsOfAnUnbrokenRun) {
  const Runtime runtime({.threads = 2});
  const Scratch scratch;
  const auto train = [&](TrainingOptions options) {
    const Graph graph;
    const Value x = graph.input("x", f32, {any_dim, 1});
    const Value loss = mean(square(nn::Dense(graph.scope("line"), 1, 1)(x)));
    const Pipeline batches = Pipeline::rows({tensor({1.F, 2.F, 3.F, 4.F}, {4, 1})}).batch(1);
    const Training training(runtime, graph, {.inputs = {x}, .loss = loss}, batches,
                            std::move(options));
    const TrainingStatus status = training.run();
    return std::pair(status, training.session().variables().snapshot(graph.variables()));
  };
  const std::filesystem::path logdir = scratch / "logs";
  train({.max_steps = 3, .logdir = logdir});
  LatestCheckpoint latest = CheckpointDirectory(runtime, logdir / "checkpoints").load_latest();
  std::filesystem::remove_all(logdir / "checkpoints");  // A second read would find nothing.

  const auto [status, weights] = train({.logdir = logdir, .resume_from = std::move(latest)});
  EXPECT_EQ(status.resumed_from_step, 3);
  EXPECT_TRUE(is_same(weights, train({}).second));
}

}  // namespace
}  // namespace troupe::test
