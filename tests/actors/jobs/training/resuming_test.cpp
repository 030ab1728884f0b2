#include "tests/support/actors.hpp"
#include "tests/support/files.hpp"

namespace troupe::test {
namespace {

using testing::ElementsAre;
using testing::Key;

/// One epoch of 6 steps, which logs every second one.
struct ResumedLogs : OnStage {
  void train(TrainingOptions options) {
    const Graph graph;
    const Value x = graph.input("x", f32, {any_dim, 1});
    const Value loss = mean(square(nn::Dense(graph.scope("line"), 1, 1)(x)));
    options.logdir = scratch / "logs";
    options.log_every = 2;
    Training(runtime, graph, {.inputs = {x}, .loss = loss, .metrics = {{"test", loss}}}, batches,
             std::move(options))
        .run();
  }

  Pipeline batches = Pipeline::rows({Tensor::full({f32, {6, 1}}, 1)}).batch(1);
  Scratch scratch;
};

LONG_STAGE_TEST(ResumedLogs, HaveAWorkersLossAtTheStepsOfAnUnbrokenRun) {
  train({.max_steps = 3});
  train({});
  EXPECT_THAT(read_logged_run(scratch / "logs/workers/w0").scalars["loss/worker"],
              ElementsAre(Key(2), Key(4), Key(6)));
}

LONG_STAGE_TEST(ResumedLogs, HaveAnEpochsSummariesOnceIfItsCheckpointWasLost) {
  const std::filesystem::path checkpoints = scratch / "logs/checkpoints";
  const std::filesystem::path earlier = scratch / "earlier";
  const Pipeline copying = batches.map([&](Record batch) -> Task<Record> {
    co_await runtime.async_sleep(1s);  // Until any checkpoint that was begun is written.
    if (!exists(earlier)) copy(checkpoints, earlier);
    co_return batch;
  });
  train({.validation = copying, .checkpoint_every = 3});
  // Put back what a kill would leave if it came after the epoch's summaries and before the epoch's
  // checkpoint.
  remove_all(checkpoints);
  rename(earlier, checkpoints);
  train({.validation = batches, .checkpoint_every = 3});
  EXPECT_THAT(read_logged_run(scratch / "logs").scalars["test"], ElementsAre(Key(6)));
}

}  // namespace
}  // namespace troupe::test
