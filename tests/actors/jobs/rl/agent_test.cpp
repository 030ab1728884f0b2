#include "tests/support/environments.hpp"
#include "tests/support/files.hpp"
#include "tests/support/process.hpp"

namespace troupe::test {
namespace {

using testing::ElementsAre;

struct Agents : OnStage {
  /// An environment whose steps take 1 ms, in episodes of 6. Only the worker "w2" also calls
  /// `before_step`.
  static rl::EnvironmentSpec with_hook_on_w2(BeforeStep before_step) {
    return with_hook(
        Counting::spec(6),
        [before_step = std::move(before_step)](const Worker& self, std::int64_t step) -> Task<> {
          co_await self.async_sleep(1ms);
          if (self.name() == "w2") co_await before_step(self, step);
        });
  }
  LoggedRun::Series<float> logged(const std::string& run, const std::string& tag) const {
    return read_logged_run(scratch / run).scalars[tag];
  }

  Scratch scratch;
  rl::AgentOptions options{.algorithm = rl::Ppo{.epochs = 1},
                           .rollout_steps = 8,
                           .logdir = scratch.path(),
                           .log_every = 1};
};

Task<> throw_at_17(const Worker& /*self*/, std::int64_t step) {
  if (step == 17) throw std::range_error("step 17 went wrong");
  co_return;
}

LONG_STAGE_TEST(Agents, EachAlgorithmCountsItsUpdateAndAHookMayLogAndAskForAStop) {
  const auto pause = [](const Worker& self, std::int64_t /*step*/) {
    return self.async_sleep(1ms);
  };
  options.workers = 1;
  for (const rl::Algorithm& algorithm :
       std::vector<rl::Algorithm>{rl::Ppo{.epochs = 1}, rl::Impala{}, rl::A3c{}}) {
    const std::string run = std::to_string(algorithm.index());
    std::optional<SmallAgent> small;
    options.algorithm = algorithm;
    options.logdir = scratch / run;
    options.after_update = [&](const rl::AgentStatus& now) {
      small->agent.request_stop();
      return small->agent.logs().async_scalar("mine", 7, now.steps);
    };
    small.emplace(runtime, with_hook(Counting::spec(4), pause), options);
    const rl::AgentStatus status = small->agent.run();
    EXPECT_THAT((std::array{status.steps, status.version, status.episodes, status.max_lag,
                            status.dropped, status.restarts, status.resumed_from_step}),
                ElementsAre(8, 1, 2, 0, 0, 0, 0));
    EXPECT_EQ(status.mean_return, 4);
    EXPECT_FALSE(status.solved);
    EXPECT_DOUBLE_EQ(status.steps_per_second, 1000);
    EXPECT_FLOAT_EQ(status.losses.at("loss/value"), logged(run, "loss/value").at(0).second);
    EXPECT_THAT(logged(run, "mine"), ElementsAre(testing::Pair(8, 7)));
  }
}

LONG_STAGE_TEST(Agents, SaveTheirMetadataAndSayWhichCheckpointsTheySkipped) {
  options.max_steps = 32;
  options.metadata = {{"by", "a test"}};
  const auto run = [&] { return SmallAgent(runtime, Counting::spec(6), options).agent.run(); };
  EXPECT_THAT(run().skipped_checkpoints, testing::IsEmpty());
  EXPECT_EQ(read_checkpoint(scratch / "checkpoints/step-32.safetensors").metadata.at("by"),
            "a test");
  scratch.write("checkpoints/step-64.safetensors", "damaged");
  const rl::AgentStatus status = run();
  EXPECT_EQ(status.resumed_from_step, 32);
  ASSERT_EQ(status.skipped_checkpoints.size(), 1);
  EXPECT_THAT(status.skipped_checkpoints[0].what(), testing::HasSubstr("step-64"));
}

LONG_STAGE_TEST(Agents, AnEnvironmentThatAlwaysThrowsIsRestartedThriceAndThenEndsTheRun) {
  options.supervisor = {.max_restarts = 3, .period = 5s, .name = "agent"};
  EXPECT_FAILS(Errc::failed, "worker \"agent/team/workers/w2\": step 17 went wrong",
               SmallAgent(runtime, with_hook_on_w2(throw_at_17), options).agent.run());
  stage.run_until_idle();
  const std::string restarted = "restarted agent/team/workers/w2";
  ASSERT_GE(events.lines.size(), 4);
  EXPECT_THAT(std::span(events.lines).first(4),
              ElementsAre(restarted, restarted, restarted, "escalated agent/team/workers"));
  EXPECT_TRUE(is_error(events.errors[0], Errc::failed, "w2\": step 17 went wrong"));
  // Before each crash, w2 has finished two episodes and is five steps into its third.
  EXPECT_THAT(logged("workers/w2", "episode/return"),
              testing::AllOf(testing::SizeIs(8), testing::Each(testing::Pair(testing::_, 6))));
  EXPECT_THAT(logged("", "return/mean"),
              testing::AllOf(testing::SizeIs(8), testing::Each(testing::Pair(testing::_, 6))));
}

LONG_STAGE_TEST(Agents, AStalledWorkerIsNamedAtItsDeadline) {
  std::chrono::nanoseconds stalled_at{};
  const auto stall = [&](const Worker& self, std::int64_t step) -> Task<> {
    if (step != 17) co_return;
    stalled_at = stage.elapsed() - 1ms;
    co_await self.async_sleep(std::chrono::nanoseconds::max());
  };
  options.step_deadline = 30s;
  EXPECT_FAILS(Errc::deadline_exceeded, "workers/w2\": its environment has not answered for 30 s",
               SmallAgent(runtime, with_hook_on_w2(stall), options).agent.run());
  EXPECT_EQ(stage.elapsed(), stalled_at + 30s);
  EXPECT_EQ(logged("", "loss/policy").size(), 2);
}

LONG_STAGE_TEST(Agents, AWorkerThatFailsTooSlowlyForItsSupervisorStillEndsTheRun) {
  const auto fail_slowly = [](const Worker& self, std::int64_t /*step*/) -> Task<> {
    co_await self.async_sleep(1min);
    throw std::range_error("no licence");
  };
  options.max_failed_rollouts = 2;
  EXPECT_FAILS(Errc::failed, "workers/w2\": no licence",
               SmallAgent(runtime, with_hook_on_w2(fail_slowly), options).agent.run());
  EXPECT_EQ(std::ranges::count(events.lines, "restarted agent/team/workers/w2"), 2);
}

LONG_STAGE_TEST(Agents, ARunWhoseEpisodesAllCrashSavesAndFails) {
  const auto run_to = [&](std::int64_t steps, std::int64_t episode) {
    options.max_steps = steps;
    return SmallAgent(runtime, with_hook(Counting::spec(episode), throw_at_17), options)
        .agent.run();
  };
  options.workers = 1;
  EXPECT_EQ(run_to(24, 100).restarts, 1);
  EXPECT_FAILS(Errc::failed,
               "no episode has finished, and the environments have crashed 2 times. The last: step "
               "17 went wrong",
               run_to(64, 100));
  EXPECT_THAT(names_in(scratch / "checkpoints"), testing::Contains("step-64.safetensors"));
  EXPECT_EQ(run_to(104, 6).mean_return, 6);
  // Episodes that an earlier run finished do not count for this run.
  EXPECT_FAILS(Errc::failed, "no episode has finished", run_to(144, 100));
  // A run with many steps to go fails early, at `max_failed_rollouts`.
  options.max_failed_rollouts = 2;
  EXPECT_FAILS(Errc::failed, "workers/w0\": step 17 went wrong", run_to(1'000'000, 100));
}

LONG_STAGE_TEST(Agents, AHookMayReturnAnyTaskAndItIsAwaited) {
  const Graph graph;
  const rl::EnvironmentSpec spec = Counting::spec(6);
  const Variable count = graph.variable("count", scalar(0));
  const Value bump = assign_add(count, 1);
  std::optional<rl::Agent> agent;
  options.max_steps = 96;
  options.on_start = [&](const rl::AgentStatus&) {
    return agent->session().async_run(Feeds(), bump, boost::asio::deferred);
  };
  options.after_update = [&](const rl::AgentStatus&) -> Task<Tensor> {
    return agent->session().async_run(Feeds(), bump);
  };
  agent.emplace(runtime, graph, rl::mlp(graph, spec, {.hidden = {}}), spec, options);
  EXPECT_EQ(agent->run().version, 3);
  EXPECT_EQ(agent->session().variables().read(count).item<int>(), 4);
}

// A handler that is never awaited must not accept a function that returns a task, since the task
// would never run.
static_assert(std::is_convertible_v<int (*)(const TreeEvent&), TreeEventHandler>);
static_assert(!std::is_convertible_v<Task<> (*)(const TreeEvent&), TreeEventHandler>);
static_assert(!std::is_convertible_v<Task<int> (*)(testkit::Stage&), testkit::StageBody>);

LONG_STAGE_TEST(Agents, WhatTheTaskOfAHookThrowsEndsTheRun) {
  options.after_update = [](const rl::AgentStatus&) -> Task<int> {
    throw std::range_error("from the hook");
    co_return 0;
  };
  EXPECT_FAILS(Errc::failed, "from the hook",
               SmallAgent(runtime, Counting::spec(6), options).agent.run());
}

LONG_STAGE_TEST(Agents, ARolloutThatIsTooFarBehindIsDroppedAndCountedAndItsWorkerCatchesUp) {
  const auto start_late = [](const Worker& self, std::int64_t step) -> Task<> {
    if (step == 0) co_await self.async_sleep(80ms);  // Ten of the other's rollouts.
  };
  for (const rl::Algorithm& algorithm :
       {rl::Algorithm(rl::Impala{.batch = 2}), rl::Algorithm(rl::A3c{})}) {
    options.algorithm = algorithm;
    options.workers = 3;
    options.max_lag = std::holds_alternative<rl::A3c>(algorithm) ? 3 : 2;
    options.max_steps = 320;
    options.logdir = scratch / std::to_string(algorithm.index());
    // So that no two rollouts end at one instant.
    const auto stagger = [](const Worker& self, std::int64_t step) -> Task<> {
      if (step == 0) co_await self.async_sleep((self.name()[1] - '0') * 2500us);
    };
    const rl::AgentStatus status =
        SmallAgent(runtime, with_hook(with_hook_on_w2(start_late), stagger), options).agent.run();
    EXPECT_EQ(status.dropped, 1);
    EXPECT_THAT(status.max_lag, testing::AllOf(testing::Gt(0), testing::Le(options.max_lag)));
    EXPECT_EQ(logged(std::to_string(algorithm.index()), "lag/dropped").back().second, 1);
  }
}

LONG_STAGE_TEST(Agents, TheFirstRolloutAfterARestoreUsesTheRestoredWeights) {
  std::vector<double> acted_with;
  const auto run_to = [&](std::int64_t version) {
    const Graph graph;
    const rl::EnvironmentSpec spec = Counting::spec(6);
    rl::Model model = rl::mlp(graph, spec, {.hidden = {}});
    const Variable count = graph.variable("version", scalar(0.F), {.trainable = false});
    model.updates = {assign_add(count, 1)};
    const Value noted =
        probe(count, {.compute = [&](const KernelCall& call) {
                acted_with.push_back(call.output<float>()[0] = call.input<float>(0)[0]);
              }});
    model.policy = rl::Distribution::categorical(
        nn::Dense(graph.scope("own"), 1, 2)(model.observations) + noted);
    options.workers = 1;
    options.max_steps = 8 * version;
    acted_with.clear();
    return rl::Agent(runtime, graph, model, spec, options).run();
  };
  options.checkpoint_every = 8;
  options.keep_checkpoints = 10;
  EXPECT_EQ(run_to(10).version, 10);
  for (const char* step : {"64", "72", "80"})
    std::filesystem::remove(scratch / "checkpoints" /
                            ("step-" + std::string(step) + ".safetensors"));
  const rl::AgentStatus status = run_to(8);
  EXPECT_EQ(status.resumed_from_step, 56);
  EXPECT_EQ(status.version, 8);
  EXPECT_EQ(status.episodes, 10);
  EXPECT_THAT(acted_with, testing::AllOf(testing::SizeIs(testing::Ge(8)), testing::Each(7)));
  EXPECT_EQ(logged("", "loss/value").size(), 8);
}

LONG_STAGE_TEST(Agents, AStopSavesWithoutWaitingForASlowEnvironment) {
  const auto pause_at_17 = [](const Worker& self, std::int64_t step) -> Task<> {
    if (step == 17) co_await self.async_sleep(1min);
  };
  const SmallAgent small(runtime, with_hook_on_w2(pause_at_17), options);
  const Outcome run = small.agent.async_run(stage.capture());
  stage.advance(1s);
  small.agent.request_stop();
  EXPECT_EQ(run.get().steps, 64);
  EXPECT_EQ(stage.elapsed(), 1s);
  EXPECT_THAT(names_in(scratch / "checkpoints"), ElementsAre("step-64.safetensors"));
  EXPECT_FAILS(Errc::closed, "only once", small.agent.run());
}

LONG_STAGE_TEST(Agents, ALossThatIsNotFiniteEndsTheRunWithNoCheckpoint) {
  options.reward_scale = 1e30;
  EXPECT_FAILS(Errc::failed, "at step 32. Scale the rewards",
               SmallAgent(runtime, Counting::spec(6), options).agent.run());
  EXPECT_FALSE(std::filesystem::exists(scratch / "checkpoints"));
}

LONG_STAGE_TEST(Agents, ACheckpointOfALaterFormatIsUnsupported) {
  CheckpointDirectory(runtime, scratch / "checkpoints")
      .save({.step = 1, .metadata = {{"agent.format", "4"}}});
  EXPECT_FAILS(Errc::unsupported, "of format 4",
               SmallAgent(runtime, Counting::spec(6), options).agent.run());
}

LONG_STAGE_TEST(Agents, RefuseAModelOrSettingsThatCannotWork) {
  const Graph graph;
  EXPECT_FAILS(
      Errc::shape_mismatch, "observations to be f32[?, 4], not f32[?, 1]",
      rl::Agent(runtime, graph, rl::mlp(graph, Counting::spec(6)), rl::builtin("CartPole-v1")));
  EXPECT_FAILS(Errc::invalid_argument, "workers",
               SmallAgent(runtime, Counting::spec(6), {.workers = 0}));
  EXPECT_FAILS(Errc::invalid_argument, "gamma",
               SmallAgent(runtime, Counting::spec(6), {.gamma = 1.5}));
  EXPECT_FAILS(Errc::invalid_argument, "2 rows",
               SmallAgent(runtime, Counting::spec(6), {.algorithm = rl::Ppo{.minibatch = 1}}));
}

TEST(SynchronousPpo, GivesTheSameBitsAtAnyThreadCount) {
  for (const char* task : {"CartPole-v1", "Pendulum-v1"}) {
    const auto trained = [&](int threads, std::uint64_t seed) {
      const Runtime runtime({.threads = threads});
      const Graph graph;
      const rl::Agent agent(runtime, graph, rl::mlp(graph, rl::builtin(task), {.normalize = true}),
                            rl::builtin(task),
                            {.algorithm = rl::Ppo{.epochs = 2, .minibatch = 300},
                             .workers = 5,
                             .environments = 3,
                             .rollout_steps = 43,
                             .seed = seed,
                             .max_steps = 1900});
      agent.run();
      return agent.session().variables().snapshot(graph.variables());
    };
    const NamedTensors alone = trained(1, 1);
    EXPECT_TRUE(is_same(trained(2, 1), alone));
    EXPECT_TRUE(is_same(trained(5, 1), alone));
    EXPECT_FALSE(is_same(trained(1, 2), alone));
  }
}

TEST(Solving, AThermostatWhoseBoxIsFarFromZero) {
  struct Thermostat final : Counting {
    Task<rl::Step> step(Tensor action) override {
      const auto degrees = action.item<float>();
      EXPECT_THAT(degrees, testing::AllOf(testing::Ge(18), testing::Le(26)));
      co_return rl::Step{tensor({0.F}), -std::abs(degrees - 25)};
    }
  };
  rl::EnvironmentSpec spec = Counting::spec(1);
  spec.actions = rl::Box{{18}, {26}};
  spec.make = [](const Worker&) { return std::make_unique<Thermostat>(); };
  const Runtime runtime({.threads = 1});
  const rl::AgentOptions options{
      .optimizer = optim::Adam{.rate = 0.01}, .max_steps = 20'000, .target_return = -0.5};
  EXPECT_TRUE(SmallAgent(runtime, spec, options).agent.run().solved);
}

TEST(Solving, With256WorkersOnTwoThreadsWhileOneStepIn10000Throws) {
  std::atomic<std::int64_t> steps = 0;
  const rl::EnvironmentSpec spec =
      with_hook(rl::builtin("CartPole-v1"), [&](const Worker&, std::int64_t) -> Task<> {
        if (++steps % 10'000 == 0) throw std::range_error("a glitch");
        co_return;
      });
  const Runtime runtime({.threads = 2});
  const std::size_t threads = live_threads().size();
  const Graph graph;
  const rl::AgentStatus status =
      rl::Agent(runtime, graph, rl::mlp(graph, spec), spec,
                {.algorithm = rl::Ppo{.epochs = 4, .minibatch = 256},
                 .optimizer = optim::Adam{.rate = 1e-3},
                 .gamma = 0.98,
                 .lambda = 0.8,
                 .workers = 256,
                 .rollout_steps = 16,
                 .max_steps = 2'000'000,
                 .target_return = 475,
                 .after_update =
                     [&](const rl::AgentStatus&) { EXPECT_EQ(live_threads().size(), threads); }})
          .run();
  EXPECT_TRUE(status.solved) << *status.mean_return;
  EXPECT_GE(status.restarts, status.steps / 10'000);
}

}  // namespace
}  // namespace troupe::test
