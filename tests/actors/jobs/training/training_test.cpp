#include <random>

#include "tests/support/actors.hpp"
#include "tests/support/events.hpp"
#include "tests/support/files.hpp"

namespace troupe::test {
namespace {

using testing::ElementsAre;

/// Fits a line to 20 rows, in 5 steps an epoch. Each run of the loss calls `effect`.
struct Trainings : OnStage {
  Training make(TrainingOptions options) {
    graph = Graph({.seed = 1});
    const Value x = graph.input("x", f32, {any_dim, 2});
    const Value y = graph.input("y", f32, {any_dim, 1});
    const Value draw = graph.input("draw", i64, {});
    const Value noisy = dropout(tap(x, [this] { effect(); }), 0.1, {5, draw});
    const Value loss = mse_loss(nn::Dense(graph.scope("line"), 2, 1)(noisy), y);
    summary::histogram(graph, "inputs", x);

    const Objective objective{.inputs = {x, y},
                              .loss = loss,
                              .metrics = {{"mean_y", mean(y)}},
                              .summaries = graph.summaries(),
                              .draw = draw};
    return {runtime, graph, objective, batches, std::move(options)};
  }

  NamedTensors weights_after(TrainingOptions options) {
    const Training training = make(std::move(options));
    status = training.run();
    return training.session().variables().snapshot(graph.variables());
  }

  std::mt19937 random{1};
  Record rows{random_tensor(random, {f32, {20, 2}}), random_tensor(random, {f32, {20, 1}})};
  Pipeline batches = Pipeline::rows(rows).shuffle(20).batch(4);
  std::function<void()> effect = [] {};
  Graph graph = Graph();
  TrainingStatus status;
  Scratch scratch;
};

STAGE_TEST(Trainings, CallTheirHooksLogAndValidate) {
  std::string calls;
  weights_after(
      {.epochs = 2,
       .validation = Pipeline::rows(rows).batch(7),
       .logdir = scratch.path(),
       .log_every = 4,
       .on_start = [&](const TrainingStatus&) { calls += "start "; },
       .after_step = [&](const TrainingStatus& now) { calls += std::to_string(now.step); },
       .after_epoch = [&](const TrainingStatus& now) -> Task<> {
         co_await runtime.async_sleep(1s);
         calls += " epoch" + std::to_string(now.epoch) + " ";
       }});
  EXPECT_EQ(calls, "start 12345 epoch1 678910 epoch2 ");
  // The last batch is short, and counts for less.
  const double mean_y = evaluate(mean(Graph().constant(rows[1]))).item<float>();
  EXPECT_NEAR(status.metrics.at("mean_y"), mean_y, 1e-6);
  EXPECT_THAT(read_series(scratch.path(), "mean_y"),
              ElementsAre(testing::Key(5), testing::Key(10)));
  EXPECT_THAT(read_series(scratch.path(), "loss/train"),
              ElementsAre(testing::Key(4), testing::Key(8)));
  EXPECT_EQ(std::ranges::count(read_run(scratch.path()), "inputs", &Logged::tag), 2);
  EXPECT_THAT(names_in(scratch / "checkpoints"),
              ElementsAre("step-10.safetensors", "step-5.safetensors"));
}

STAGE_TEST(Trainings, AStepOfSgdHasTheLossAndTheWeightThatArithmeticGives) {
  const Value x = graph.input("x", f32, {any_dim});
  const Variable w = graph.variable("w", scalar(0.F));
  const Value loss = mean(square(x - w));
  batches = Pipeline::rows({tensor({1.F, 3.F})}).batch(2);
  const Training training(
      runtime, graph, {.inputs = {x}, .loss = loss, .metrics = {{"error", loss}}}, batches,
      {.optimizer = optim::Sgd{.rate = 0.5}, .workers = 2, .validation = batches});
  status = training.run();
  EXPECT_EQ(status.loss, 5);
  EXPECT_EQ(training.session().variables().read(w).item<float>(), 2);
  EXPECT_EQ(status.metrics.at("error"), 1);
}

STAGE_TEST(Trainings, SayHowFarAndHowFastTheyHaveGone) {
  batches = batches.map([&](Record batch) -> Task<Record> {
    co_await runtime.async_sleep(2s);
    co_return batch;
  });
  weights_after({.epochs = 2, .max_steps = 7});
  EXPECT_EQ(status.step, 7);
  EXPECT_EQ(status.epoch, 1);
  EXPECT_EQ(status.row, 8);
  EXPECT_DOUBLE_EQ(status.rows_per_second, 2);
}

STAGE_TEST(Trainings, SaveTheirMetadataAndSayWhichCheckpointsTheySkipped) {
  weights_after({.epochs = 2, .logdir = scratch.path(), .metadata = {{"by", "a test"}}});
  EXPECT_THAT(status.skipped_checkpoints, testing::IsEmpty());
  EXPECT_EQ(read_checkpoint(scratch / "checkpoints/step-10.safetensors").metadata.at("by"),
            "a test");
  scratch.write("checkpoints/step-10.safetensors", "damaged");
  weights_after({.epochs = 2, .logdir = scratch.path()});
  EXPECT_EQ(status.resumed_from_step, 5);
  ASSERT_EQ(status.skipped_checkpoints.size(), 1);
  EXPECT_THAT(status.skipped_checkpoints[0].what(), testing::HasSubstr("step-10"));
}

STAGE_TEST(Trainings, AHookMayLogAndAskForAStop) {
  std::optional<Training> training;
  const auto log_and_stop = [&](const TrainingStatus& now) {
    training->request_stop();
    return training->logs().async_scalar("mine", 7, now.step);
  };
  training = make({.epochs = 9, .logdir = scratch.path(), .after_epoch = log_and_stop});
  EXPECT_EQ(training->run().step, 5);
  EXPECT_EQ(read_series(scratch.path(), "mine"), (Series{{5, 7}}));
}

LONG_STAGE_TEST(Trainings, ResumeAtAnyStepToTheSameBits) {
  const NamedTensors unbroken = weights_after({.epochs = 3, .workers = 2});
  for (int step = 0; step <= 15; ++step) {
    const std::filesystem::path logdir = scratch / std::to_string(step);
    weights_after({.epochs = 3, .max_steps = step, .workers = 2, .logdir = logdir});
    EXPECT_TRUE(is_same(weights_after({.epochs = 3, .workers = 2, .logdir = logdir}), unbroken));
    EXPECT_EQ(status.resumed_from_step, step);
    EXPECT_EQ(status.step, 15);
  }
}

LONG_STAGE_TEST(Trainings, RecoverFromWorkersCrashesToTheSameBits) {
  const NamedTensors unbroken = weights_after({.epochs = 2, .workers = 3});
  for (const Strategy strategy : {Strategy::one_for_one, Strategy::one_for_all}) {
    for (int crash = 1; crash < 8; ++crash) {
      effect = [crash, runs = 0]() mutable {
        ++runs;
        if (runs == crash || runs == 20) throw std::range_error("a passing fault");
      };
      EXPECT_TRUE(
          is_same(weights_after({.epochs = 2, .workers = 3, .supervisor = {.strategy = strategy}}),
                  unbroken));
      EXPECT_EQ(status.restarts, 2);
    }
  }
}

LONG_STAGE_TEST(Trainings, AsynchronousWorkersCommitEachShardOnceThroughCrashes) {
  for (const Strategy strategy : {Strategy::one_for_one, Strategy::one_for_all}) {
    for (int crash = 1; crash < 12; ++crash) {
      effect = [crash, runs = 0]() mutable {
        if (++runs == crash) throw std::range_error("a passing fault");
      };
      const Training training =
          make({.workers = 4, .async = true, .supervisor = {.strategy = strategy}});
      training.run();
      const Variable steps = graph.find_variable("optimizer/steps");
      EXPECT_EQ(training.session().variables().read(steps).item<std::int64_t>(), 20) << crash;
    }
  }
}

STAGE_TEST(Trainings, ALastingFaultEndsTheRunWithItsCauseAndKeepsTheLogs) {
  effect = [runs = 0]() mutable {
    if (++runs > 7) throw std::range_error("a lasting fault");
  };
  const Training training = make({.epochs = 2, .logdir = scratch.path(), .log_every = 1});
  const std::exception_ptr error = thrown_by([&] { training.run(); });
  EXPECT_TRUE(is_error(error, Errc::failed, "worker \"training/team/workers/w0\": probe"));
  EXPECT_TRUE(is_error(error, Errc::failed, "a lasting fault"));
  EXPECT_EQ(read_series(scratch.path(), "loss/train").size(), 7);
  EXPECT_THAT(names_in(scratch / "checkpoints"), ElementsAre("step-5.safetensors"));
}

STAGE_TEST(Trainings, TheFailuresOfHooksAndInputsEndTheRun) {
  const auto refuse = [](const TrainingStatus&) { throw Error(Errc::not_found, "enough"); };
  EXPECT_FAILS(Errc::not_found, "enough", weights_after({.after_epoch = refuse}));
  batches = batches.map([](const Record&) -> Record { throw Error(Errc::io, "rows.idx"); });
  EXPECT_FAILS(Errc::io, "worker \"training/team/train/map\": rows.idx", weights_after({}));
  batches = Pipeline::rows(rows).batch(21, {.drop_remainder = true});
  EXPECT_FAILS(Errc::invalid_argument, "no rows", weights_after({}));
  batches = Pipeline::rows({rows[0], Tensor::full(rows[1].type(), 1e30)}).batch(4);
  EXPECT_FAILS(Errc::failed, "the loss is inf at step 1", weights_after({}));
}

STAGE_TEST(Trainings, AStopSavesAndACancellationDoesNot) {
  for (const bool cancels : {false, true}) {
    const std::filesystem::path logdir = scratch / (cancels ? "cancelled" : "stopped");
    const auto take_a_second = [&](const TrainingStatus&) { return runtime.async_sleep(1s); };
    const Training training = make({.epochs = 9, .logdir = logdir, .after_step = take_a_second});
    const Outcome call = training.async_run(stage.capture());
    stage.advance(6500ms);
    cancels ? call.cancel() : training.request_stop();
    stage.advance(1s);
    EXPECT_EQ(static_cast<bool>(is_error(call.error(), Errc::cancelled)), cancels);
    EXPECT_TRUE(cancels || call.get().step == 7);
    EXPECT_EQ(names_in(logdir / "checkpoints").back(),
              cancels ? "step-5.safetensors" : "step-7.safetensors");
    EXPECT_FAILS(Errc::closed, "only once", training.run());
  }
}

STAGE_TEST(Trainings, AStopSavesWithoutWaitingForInput) {
  batches = Pipeline::source([this](Worker self, Queue out, std::int64_t /*pass*/) -> Task<> {
    co_await out.async_push(rows);
    co_await self.async_sleep(1h);
  });
  const Training training = make({.logdir = scratch.path()});
  const Outcome call = training.async_run(stage.capture());
  stage.advance(1s);
  training.request_stop();
  EXPECT_EQ(call.get().step, 1);
  EXPECT_EQ(call.get().epoch, 0);
  EXPECT_LT(stage.elapsed(), 1h);
  EXPECT_THAT(names_in(scratch / "checkpoints"), ElementsAre("step-1.safetensors"));
}

STAGE_TEST(Trainings, RefuseReservedMetadata) {
  for (const char* key : {"epoch", "row", "training.later"})
    EXPECT_FAILS(Errc::invalid_argument, key, make({.metadata = {{key, "1"}}}));
}

STAGE_TEST(Trainings, LeaveNothingBehindWhetherOrNotTheyRan) {
  const std::string before = to_string(runtime.snapshot());
  make({.logdir = scratch.path()});
  weights_after({.workers = 2, .validation = batches, .logdir = scratch.path()});
  stage.run_until_idle();
  EXPECT_EQ(to_string(runtime.snapshot()), before);
  EXPECT_EQ(runtime.memory().live_bytes(), 0);
}

}  // namespace
}  // namespace troupe::test
