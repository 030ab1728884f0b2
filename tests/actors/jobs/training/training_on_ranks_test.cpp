#include "tests/support/environments.hpp"
#include "tests/support/events.hpp"
#include "tests/support/files.hpp"
#include "tests/support/models.hpp"
#include "tests/support/ranks.hpp"

namespace troupe::test {
namespace {

using testing::ElementsAre;
using testing::Key;

constexpr Tolerance rounding{1e-4, 1e-5};

/// Each run of the loss calls `effect`.
struct Regression {
  explicit Regression(
      std::int64_t width = 3, std::function<void()> effect = [] {})
      : hidden(relu(nn::Dense(graph.scope("hidden"), 2, width)(tap(x, std::move(effect))))),
        loss(mse_loss(nn::Dense(graph.scope("out"), width, 1)(hidden), y)) {}

  /// Of 21 rows, so that the last batch leaves some ranks with none.
  static Pipeline batches() {
    std::mt19937 random(1);
    const Record rows{random_tensor(random, {f32, {21, 2}}), random_tensor(random, {f32, {21, 1}})};
    return Pipeline::rows(rows).shuffle(21).batch(5);
  }

  NamedTensors variables_in(const Session& session) const {
    return session.variables().snapshot(graph.variables());
  }

  Graph graph = Graph({.seed = 1});
  Value x = graph.input("x", f32, {any_dim, 2});
  Value y = graph.input("y", f32, {any_dim, 1});
  Value hidden;
  Value loss;
};

struct TrainingOnRanks : OnStage {
  struct Run {
    std::exception_ptr error;
    TrainingStatus status;
    NamedTensors variables;
  };

  /// `adjust` is given each rank, and its copy of `options`.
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

/// A loop of a user's own, which gives its variables.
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

struct AgentsOnRanks : OnStage {
  std::vector<Outcome<rl::AgentStatus>> start(const BeforeStep& trouble) {
    const auto hook = [trouble](const Worker& self, std::int64_t step) -> Task<> {
      co_await self.async_sleep(10us);
      co_await trouble(self, step);
    };
    return job.on_each([&](Rank& rank) {
      return agents.emplace_back(rank.runtime, with_hook(Counting::spec(6), hook), options)
          .agent.async_run(stage.capture());
    });
  }

  static BeforeStep throwing_in(std::string worker) {
    return [worker = std::move(worker)](const Worker& self, std::int64_t step) -> Task<> {
      if (self.name() == worker && step == 17) throw std::range_error("step 17 went wrong");
      co_return;
    };
  }

  Scratch scratch;
  rl::AgentOptions options{.algorithm = rl::Ppo{.epochs = 1},
                           .workers = 4,
                           .rollout_steps = 8,
                           .max_steps = 320,
                           .logdir = scratch.path(),
                           .log_every = 1};
  StagedJob job{stage, 3};
  std::deque<SmallAgent> agents{};
};

LONG_STAGE_TEST(AgentsOnRanks, LearnOnTheFirstRankWhatOneRankWouldAndAllGetTheResult) {
  rl::AgentOptions unlogged = options;
  unlogged.logdir.clear();
  const SmallAgent alone(runtime, Counting::spec(6), unlogged);
  const rl::AgentStatus wanted = alone.agent.run();
  const auto runs = start(throwing_in("nobody"));
  for (int rank = 0; rank < 3; ++rank) {
    EXPECT_EQ(runs[rank].get().steps, wanted.steps);
    EXPECT_EQ(runs[rank].get().episodes, wanted.episodes);
    EXPECT_EQ(runs[rank].get().losses, wanted.losses);
    EXPECT_TRUE(is_same(agents[rank].variables(), alone.variables()));
  }
  EXPECT_THAT(read_series(scratch / "workers/w3", "episode/return"), testing::SizeIs(13));
}

LONG_STAGE_TEST(AgentsOnRanks, RestartAWorkerOnItsRank) {
  options.algorithm = rl::Impala{};
  options.max_steps = 1000;
  for (const auto& run : start(throwing_in("w3"))) EXPECT_GT(run.get().restarts, 0);
  EXPECT_THAT(job[2].events.lines, testing::Contains("restarted agent/team/workers/w3"));
  EXPECT_THAT(job[0].events.lines, ElementsAre());
}

LONG_STAGE_TEST(AgentsOnRanks, EndEverywhereWhenOneRankGivesUp) {
  options.supervisor = {.max_restarts = 1, .name = "agent"};
  for (const auto& run : start(throwing_in("w3"))) {
    EXPECT_TRUE(is_error(error_of(run), Errc::failed,
                         "rank 2: worker \"agent/team/workers/w3\": step 17 went wrong"));
  }
}

LONG_STAGE_TEST(AgentsOnRanks, FailEverywhereIfNoEpisodeFinishesAndOneRankKeepsCrashing) {
  options.max_steps = 200;
  const auto runs = job.on_each([&](Rank& rank) {
    return agents
        .emplace_back(rank.runtime, with_hook(Counting::spec(1000), throwing_in("w3")), options)
        .agent.async_run(stage.capture());
  });
  for (const auto& run : runs)
    EXPECT_TRUE(is_error(error_of(run), Errc::failed, "no episode has finished"));
}

LONG_STAGE_TEST(AgentsOnRanks, StopAndSaveWhenAnyRankAsks) {
  options.max_steps = 1'000'000;
  const auto runs = start(throwing_in("nobody"));
  stage.advance(2ms);
  agents[1].agent.request_stop();
  const std::int64_t steps = runs[0].get().steps;
  EXPECT_GT(steps, 0);
  for (const auto& run : runs) EXPECT_EQ(run.get().steps, steps);
  EXPECT_THAT(names_in(scratch / "checkpoints"),
              ElementsAre("step-" + std::to_string(steps) + ".safetensors"));
}

}  // namespace
}  // namespace troupe::test
