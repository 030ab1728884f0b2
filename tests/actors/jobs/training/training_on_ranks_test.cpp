#include "tests/support/events.hpp"
#include "tests/support/files.hpp"
#include "tests/support/models.hpp"
#include "tests/support/ranks.hpp"
#include "tests/support/regression.hpp"

namespace troupe::test {
namespace {

using testing::ElementsAre;
using testing::Key;

struct TrainingOnRanks : OnStage {
  struct Run {
    std::exception_ptr error;
    TrainingStatus status;
    NamedTensors variables;
  };

  /// Trains on `size` ranks. `adjust` may change each rank's copy of `options` first.
  std::vector<Run> train_on(
      int size, const std::function<void(int, TrainingOptions&)>& adjust = [](auto&&...) {}) {
    StagedJob job(stage, size);
    std::vector<Regression> models;
    trainings = job.on_each([&](Rank& rank) {
      const int number = rank.cluster.rank();
      const Regression& model =
          models.emplace_back(width_on(number), [this, number] { effect(number); });
      TrainingOptions own = options;
      adjust(number, own);
      Objective objective{
          .inputs = {model.x, model.y}, .loss = model.loss, .metrics = {{"miss", model.loss}}};
      return Training(rank.runtime, model.graph, objective, Regression::batches(), own);
    });
    const auto calls =
        several(size, [&](int i) { return trainings[i].async_run(stage.capture()); });
    const std::vector<Run> runs = several(size, [&](int i) -> Run {
      if (const std::exception_ptr error = error_of(calls[i])) return {error};
      return {nullptr, calls[i].get(), models[i].variables_in(trainings[i].session())};
    });
    trainings.clear();
    return runs;
  }

  Scratch scratch;
  TrainingOptions options{.optimizer = optim::Adam{.rate = 0.05},
                          .max_gradient_norm = 0.5,
                          .epochs = 4,
                          .validation = Regression::batches()};
  std::function<std::int64_t(int)> width_on = [](int) { return 3; };
  std::function<void(int)> effect = [](int) {};
  std::vector<Training> trainings{};
};

LONG_STAGE_TEST(TrainingOnRanks, GivesTheWeightsAndMetricsOfOneRank) {
  const Run alone = train_on(1).at(0);
  for (const auto& [size, workers] : {std::pair{2, 1}, {2, 5}, {3, 4}, {4, 4}}) {
    options.workers = workers;
    const std::vector<Run> runs = train_on(size);
    for (const Run& run : runs) {
      EXPECT_EQ(run.status.step, 20);
      EXPECT_TRUE(is_same(run.variables, runs[0].variables));
      EXPECT_TRUE(are_near(run.variables, alone.variables, rounding));
      EXPECT_NEAR(run.status.loss, alone.status.loss, 1e-5);
      EXPECT_NEAR(run.status.metrics.at("miss"), alone.status.metrics.at("miss"), 1e-5);
    }
  }
}

LONG_STAGE_TEST(TrainingOnRanks, ReducesALayersGradientsBeforeTheBackwardPassHasEnded) {
  StagedJob job(stage, 2);
  // The gradient of the first layer is held up until that of the second has travelled.
  std::vector<std::pair<AsyncResult, Tensor>> held;
  struct HoldGradient final : Op {
    std::string_view name() const override { return "hold_gradient"; }
    TensorType infer(const Operands& in) const override { return in[0]; }
    Kernel prepare(const KernelSetup& /*setup*/) const override {
      return {
          .start = [](std::vector<Tensor> in, const AsyncResult& out) { out.set_value(in[0]); }};
    }
    Value gradient(const Backward& backward, std::size_t /*operand*/) const override {
      return probe(backward.gradient, {.start = hold});
    }
    decltype(Kernel::start) hold;
  };
  const auto op = std::make_shared<HoldGradient>();
  op->hold = [&](std::vector<Tensor> in, const AsyncResult& out) { held.emplace_back(out, in[0]); };
  trainings = job.on_each([&](Rank& rank) {
    const Graph graph({.seed = 1});
    const Value x = graph.input("x", f32, {any_dim, 2});
    const Value y = graph.input("y", f32, {any_dim, 1});
    const Value first = apply_op(op, {nn::Dense(graph.scope("first"), 2, 300)(x)});
    const Value loss = mean(nn::Dense(graph.scope("second"), 300, 300)(first) * y);
    return Training(rank.runtime, graph, {{x, y}, loss}, Regression::batches(), {.max_steps = 1});
  });
  const auto calls = several(2, [&](int i) { return trainings[i].async_run(stage.capture()); });
  stage.advance(10ms);
  constexpr std::size_t second_layer = sizeof(float) * 300 * 300;
  EXPECT_EQ(held.size(), 2);
  EXPECT_GT(job.network.bytes_moved(), 3 * second_layer);  // Once at the start, and twice now.
  for (const auto& [result, tensor] : std::exchange(held, {})) result.set_value(tensor);
  for (const auto& call : calls) EXPECT_EQ(call.get().step, 1);
  trainings.clear();
}

LONG_STAGE_TEST(TrainingOnRanks, ResumesOnAnotherNumberOfRanksIntoOneLogDirectory) {
  const Run unbroken = train_on(1).at(0);
  options.logdir = scratch.path();
  options.log_every = 1;
  for (const auto& [size, from, to] : {std::array{3, 0, 7}, {2, 7, 13}, {4, 13, 20}}) {
    options.max_steps = to;
    for (const Run& run : train_on(size)) {
      EXPECT_EQ(run.status.resumed_from_step, from);
      EXPECT_TRUE(to < 20 || are_near(run.variables, unbroken.variables, rounding));
    }
  }
  EXPECT_THAT(read_series(scratch.path(), "loss/train"), testing::SizeIs(20));
  EXPECT_THAT(names_in(scratch / "workers"), ElementsAre("w0", "w1", "w2", "w3"));
  EXPECT_THAT(read_series(scratch / "workers/w3", "loss/worker"), testing::Contains(Key(14)));
}

LONG_STAGE_TEST(TrainingOnRanks, RestartsAWorkerOnItsRankAndEndsWithTheSameBits) {
  options.workers = 4;
  const Run unbroken = train_on(2).at(0);
  effect = [runs = 0, first = 1 + stage.choose(6)](int rank) mutable {
    if (rank != 1) return;
    ++runs;
    if (runs == first || runs == 8) throw std::range_error("a passing fault");
  };
  for (const Run& run : train_on(2)) {
    EXPECT_TRUE(is_same(run.variables, unbroken.variables));
    EXPECT_EQ(run.status.restarts, 2);
  }
}

STAGE_TEST(TrainingOnRanks, EndsEverywhereWithTheCauseOfALastingFault) {
  options.logdir = scratch.path();
  options.log_every = 1;
  effect = [runs = 0](int rank) mutable {
    if (rank == 2 && ++runs > 2) throw std::range_error("a lasting fault");
  };
  for (const Run& run : train_on(3)) {
    EXPECT_TRUE(is_error(run.error, Errc::failed, "rank 2: worker \"training/team/workers/w2\""));
    EXPECT_TRUE(is_error(run.error, Errc::failed, "a lasting fault"));
  }
  EXPECT_THAT(read_series(scratch / "workers/w2", "loss/worker"), ElementsAre(Key(1), Key(2)));
}

LONG_STAGE_TEST(TrainingOnRanks, StopsAtOneStepWhenAnyRankAsks) {
  options.logdir = scratch.path();
  const int asker = stage.choose(3);
  const auto ask = [&](const TrainingStatus& now) {
    if (now.step == 3) trainings[asker].request_stop();
  };
  for (const Run& run : train_on(3, [&](int rank, TrainingOptions& own) {
         if (rank == asker) own.after_step = ask;
       })) {
    EXPECT_EQ(run.status.step, 3);
  }
  EXPECT_THAT(names_in(scratch / "checkpoints"), ElementsAre("step-3.safetensors"));
}

STAGE_TEST(TrainingOnRanks, RefusesRanksThatDisagree) {
  effect = [](int) { ADD_FAILURE() << "a step was taken"; };
  const auto faster = [](int rank, TrainingOptions& own) {
    if (rank == 1) own.optimizer = optim::Adam{.rate = 0.5};
  };
  for (const Run& run : train_on(3, faster)) {
    EXPECT_TRUE(is_error(run.error, Errc::invalid_argument,
                         "rank 1: it disagrees with rank 0 on the optimizer"));
  }
  width_on = [](int rank) { return rank == 2 ? 4 : 3; };
  for (const Run& run : train_on(3)) {
    EXPECT_TRUE(is_error(run.error, Errc::invalid_argument, "rank 2: it disagrees"));
    EXPECT_TRUE(is_error(run.error, Errc::invalid_argument, "f32[4] against f32[3]"));
  }
  options.async = true;
  EXPECT_FAILS(Errc::invalid_argument, "need a single rank", train_on(2));
}

}  // namespace
}  // namespace troupe::test
