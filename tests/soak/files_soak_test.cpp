#include <random>

#include "tests/support/actors.hpp"

namespace troupe::test {
namespace {

using namespace testkit;

std::vector<std::int64_t> steps_of(const LoggedRun::Series<float>& series) {
  return several(static_cast<int>(series.size()), [&](int i) { return series[i].first; });
}

TEST(Soak, AWriterKeepsEachEventOnceOrCountsItAsLost) {
  std::int64_t lost = 0;
  const auto count_losses = [&](const TreeEvent& event) {
    if (event.kind != TreeEvent::Kind::sink_failed) return;
    const std::string text = Error::blame({}, event.error).message();
    lost += std::stoll(text.substr(text.find("lost ") + 5));
  };
  const auto body = [&](Stage& stage) {
    lost = 0;
    std::array<int, 3> logged{};
    const SummaryWriter logs(stage.runtime(), "logs");
    const Supervisor team(stage.runtime(), {.max_restarts = 10'000});
    stage.faults().crash("team/*", by_chance(0.1));
    stage.faults().delay("*", 400ms, by_chance(0.1));
    stage.faults().short_write(by_chance(0.3));
    const Fault full = stage.faults().fill_disk(by_chance(0.05));
    for (int worker = 0; worker < 3; ++worker) {
      team.start(std::to_string(worker), [&, worker](Worker self) -> Task<> {
        for (int& step = logged.at(worker); step < 8;) {
          co_await logs.run(worker == 0 ? "own" : "shared").async_scalar(self.name(), step, step);
          ++step;
          if (stage.choose(4) == 0) logs.async_flush([](auto) {});
        }
      });
    }
    stage.advance(stage.choose(6) * 1s);
    full.lift();
    team.join();
    stage.run_until([&] { return stage.runtime().snapshot().state == ActorState::idle; });

    std::int64_t kept = 0;
    for (const char* run : {"logs/own", "logs/shared"}) {
      for (const auto& [tag, series] : read_logged_run(stage.disk(), run).scalars) {
        const std::vector<std::int64_t> steps = steps_of(series);
        EXPECT_EQ(std::ranges::adjacent_find(steps, std::greater_equal()), steps.end());
        kept += std::ssize(series);
      }
    }
    EXPECT_EQ(kept + lost, 24);
    EXPECT_TRUE(lost == 0 || full.hits() > 0);
  };
  for_each_schedule(400, body, {.stage = {.runtime = {.on_event = count_losses}}});
}

TEST(Soak, ACheckpointThatWasSavedOutlastsAPowerCut) {
  const auto at_step = [](std::int64_t step) {
    return Checkpoint{
        step, {{"a", scalar(step)}, {"b", Tensor::full({f32, {9}}, static_cast<double>(step))}}};
  };
  for_each_schedule(400, [&](Stage& stage) {
    const auto loss = static_cast<Loss>(stage.choose(2));
    std::int64_t promised = -1;
    for (std::int64_t first : {0, 3, 6}) {
      const CheckpointDirectory directory(stage.runtime(), "runs/job/checkpoints",
                                          {.keep = 1 + stage.choose(2)});
      const std::array faults{stage.faults().cut_power(by_chance(0.04), loss),
                              stage.faults().fill_disk(by_chance(0.03)),
                              stage.faults().short_write(by_chance(0.2))};
      const auto saves = several(
          3, [&](int i) { return directory.async_save(at_step(first + i), stage.capture()); });
      stage.yield();
      if (stage.choose(3) == 0) saves[stage.choose(3)].cancel();
      stage.run_until_idle();
      for (int i = 0; i < 3; ++i) promised = saves[i].succeeded() ? first + i : promised;
      for (const Fault& fault : faults) fault.lift();
      if (stage.choose(2) == 0) stage.disk().power_cycle(loss);

      const LatestCheckpoint latest = directory.load_latest();
      EXPECT_THAT(latest.skipped, testing::IsEmpty());
      ASSERT_GE(latest.checkpoint ? latest.checkpoint->step : -1, promised);
      if (!latest.checkpoint) continue;
      EXPECT_THAT(latest.checkpoint->tensors, tensors_eq(at_step(latest.checkpoint->step).tensors));
    }
  });
}

/// Fits a line to 8 rows, in 2 steps an epoch.
struct LineFit {
  LineFit(const Runtime& runtime, TrainingOptions options)
      : training(runtime, graph, objective(), batches(), std::move(options)) {}

  Objective objective() const {
    const Value x = graph.input("x", f32, {any_dim, 2});
    const Value y = graph.input("y", f32, {any_dim, 1});
    return {.inputs = {x, y}, .loss = mse_loss(nn::Dense(graph.scope("line"), 2, 1)(x), y)};
  }
  static Pipeline batches() {
    std::mt19937 random(1);
    return Pipeline::rows(
               {random_tensor(random, {f32, {8, 2}}), random_tensor(random, {f32, {8, 1}})})
        .shuffle(8)
        .batch(4);
  }
  NamedTensors weights() const {
    return training.session().variables().snapshot(graph.variables());
  }

  Graph graph;
  Training training;
};

const SupervisorOptions always_restarting{.max_restarts = 10'000, .name = "training"};

TEST(Soak, TrainingResumesAfterPowerCutsAndCrashesToTheSameBitsAndCurves) {
  const TrainingOptions options{.epochs = 2,
                                .workers = 2,
                                .logdir = "job",
                                .log_every = 1,
                                .checkpoint_every = 1,
                                .keep_checkpoints = 1,
                                .supervisor = always_restarting};
  Stage calm({.check_leaks = false});
  const LineFit unbroken(calm.runtime(), options);
  unbroken.training.run();
  const NamedTensors weights = unbroken.weights();
  const LoggedRun::Series<float> losses =
      read_logged_run(calm.disk(), "job").scalars.at("loss/train");

  for_each_schedule(60, [&](Stage& stage) {
    const auto loss = static_cast<Loss>(stage.choose(2));
    for (int attempt = 0; attempt < 2; ++attempt) {
      const std::array faults{stage.faults().cut_power(nth(1 + stage.choose(60)), loss),
                              stage.faults().crash("*/workers/*", by_chance(0.05)),
                              stage.faults().crash("*", by_chance(0.002)),
                              stage.faults().fail_op("*", by_chance(0.002)),
                              stage.faults().fail_allocation("*", by_chance(0.002))};
      const std::exception_ptr error =
          thrown_by([&] { LineFit(stage.runtime(), options).training.run(); });
      EXPECT_TRUE(!error || is_injected(error) ||
                  (faults[0].hits() > 0 && is_error(error, Errc::io)))
          << is_error(error, Errc::io).message();
      stage.run_until_idle();
      for (const Fault& fault : faults) fault.lift();
    }
    const LineFit last(stage.runtime(), options);
    EXPECT_EQ(last.training.run().step, 4);
    EXPECT_THAT(last.weights(), tensors_eq(weights));
    EXPECT_THAT(read_logged_run(stage.disk(), "job"), has_scalars("loss/train", losses));
    EXPECT_THAT(steps_of(read_logged_run(stage.disk(), "job/workers/w1").scalars["loss/worker"]),
                testing::ElementsAre(1, 2, 3, 4));
  });
}

TEST(Soak, AsynchronousWorkersCommitEachShardOnce) {
  for_each_schedule(100, [](Stage& stage) {
    SupervisorOptions supervisor = always_restarting;
    supervisor.strategy = static_cast<Strategy>(stage.choose(3));
    const LineFit fit(stage.runtime(),
                      {.epochs = 2, .workers = 4, .async = true, .supervisor = supervisor});
    stage.faults().crash("*/workers/*", by_chance(0.04));
    stage.faults().fail_op("*", by_chance(0.005));
    stage.faults().delay("*", 5ms, by_chance(0.02));
    fit.training.run();
    EXPECT_THAT(fit.weights().at("optimizer/steps"), tensor_eq(scalar(std::int64_t{16})));
  });
}

}  // namespace
}  // namespace troupe::test
