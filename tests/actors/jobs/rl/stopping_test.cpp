#include "tests/support/environments.hpp"
#include "tests/support/files.hpp"

namespace troupe::test {
namespace {

void throw_first_cause(const std::exception_ptr& failure) {
  try {
    if (failure) std::rethrow_exception(failure);
  } catch (const Error& error) {
    throw_first_cause(error.cause());
  }
}

struct StoppedAgents : OnStage {
  /// Runs an agent that is asked to stop during its gradient step number `step`.
  Checkpoint stopped_in(std::int64_t step) {
    std::optional<SmallAgent> small;
    // The rate is asked for once in each gradient step.
    options.optimizer = optim::Adam{.rate = [&](std::int64_t done) {
      if (small && done + 1 == step) small->agent.request_stop();
      return 1e-3;
    }};
    small.emplace(runtime, Counting::spec(5), options);
    small->agent.run();
    options.optimizer = optim::Adam{};
    return small->agent.checkpoint();
  }

  Scratch scratch;
  rl::AgentOptions options{.workers = 1, .rollout_steps = 8, .logdir = scratch.path()};
};

LONG_STAGE_TEST(StoppedAgents, PpoDropsTheRestOfItsUpdate) {
  options.algorithm = rl::Ppo{.epochs = 1'000'000, .minibatch = 4};
  const Checkpoint kept = stopped_in(3);
  EXPECT_EQ(kept.step, 8);
  EXPECT_EQ(kept.tensors.at("optimizer/steps").item<std::int64_t>(), 4);
  EXPECT_TRUE(is_same(find_checkpoint(runtime, scratch.path()).tensors, kept.tensors));
  EXPECT_EQ(read_logged_run(scratch.path()).scalars.at("loss/policy").size(), 1);
}

LONG_STAGE_TEST(StoppedAgents, AnOffPolicyLearnerMakesUpForItsUpdatesWhenItResumes) {
  options.algorithm =
      rl::Dqn{.replay = {.minibatch = 4, .learning_starts = 0, .updates_per_step = 2}};
  options.max_steps = 16;
  EXPECT_EQ(stopped_in(3).tensors.at("optimizer/q/steps").item<std::int64_t>(), 4);
  EXPECT_EQ(stopped_in(-1).tensors.at("optimizer/q/steps").item<std::int64_t>(), 32);
}

LONG_STAGE_TEST(StoppedAgents, NeitherAnEvaluationsStepNorAnEndlessDeadlineIsWaitedFor) {
  const auto stall = [](const Worker& self, std::int64_t /*step*/) {
    return self.async_sleep(self.name() == "player" ? 1000h : 1ms);
  };
  options.eval_every = 8;
  for (const auto never : {std::chrono::nanoseconds::max(), {std::chrono::years(100)}}) {
    options.step_deadline = never;
    const SmallAgent small(runtime, with_hook(Counting::spec(5), stall), options);
    const Outcome run = small.agent.async_run(stage.capture());
    stage.advance(1h);
    const auto asked_at = stage.elapsed();
    small.agent.request_stop();
    EXPECT_EQ(run.get().steps, run.get().resumed_from_step + 8);
    EXPECT_EQ(stage.elapsed(), asked_at);
    EXPECT_EQ(find_checkpoint(runtime, scratch.path()).step, run.get().steps);
  }
}

LONG_STAGE_TEST(StoppedAgents, ResumeFromMemoryAsTheyDoFromTheDisk) {
  for (const SmallLearner& learner : every_algorithm()) {
    SCOPED_TRACE(learner.name);
    options.algorithm = learner.algorithm;
    options.metadata = {{"mine", "kept"}};
    const auto run = [&](std::int64_t steps, const std::filesystem::path& logdir) {
      options.max_steps = steps;
      options.logdir = logdir;
      const SmallAgent small(runtime, learner.counting(5), options, learner.is_recurrent);
      EXPECT_FAILS(Errc::invalid_argument, "has not ended", small.agent.checkpoint());
      small.agent.run();
      return small.agent.checkpoint();
    };
    options.resume_from.reset();
    const Checkpoint kept = run(16, scratch / learner.name);
    const Checkpoint saved = find_checkpoint(runtime, scratch / learner.name);
    EXPECT_EQ(kept.metadata, saved.metadata);
    EXPECT_TRUE(is_same(kept.tensors, saved.tensors));

    options.resume_from = LatestCheckpoint{kept};
    EXPECT_TRUE(is_same(run(1, {}).tensors, saved.tensors));
    EXPECT_GT(run(kept.step + 1, {}).step, kept.step);
    EXPECT_TRUE(is_same(kept.tensors, saved.tensors));  // Learning on does not write into it.
  }
}

LONG_STAGE_TEST(StoppedAgents, KeepTheirWeightsAfterCrashesButNotAfterDiverging) {
  const auto crash = [](const Worker& /*self*/, std::int64_t step) -> Task<> {
    if (step == 9) throw std::range_error("crashed");
    co_return;
  };
  options.max_steps = 32;
  options.logdir.clear();
  const SmallAgent crashed(runtime, with_hook(Counting::spec(100), crash), options);
  const Outcome run = crashed.agent.async_run(stage.capture());
  EXPECT_THROW(throw_first_cause(thrown_by([&] { run.get(); })), std::range_error);
  EXPECT_EQ(crashed.agent.checkpoint().step, 32);

  options.reward_scale = 1e30;
  const SmallAgent diverged(runtime, Counting::spec(5), options);
  EXPECT_FAILS(Errc::failed, "Scale the rewards", diverged.agent.run());
  EXPECT_FAILS(Errc::invalid_argument, "diverged", diverged.agent.checkpoint());
}

}  // namespace
}  // namespace troupe::test
