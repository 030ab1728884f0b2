#include "tests/support/environments.hpp"
#include "tests/support/events.hpp"
#include "tests/support/files.hpp"
#include "tests/support/ranks.hpp"

namespace troupe::test {
namespace {

using testing::ElementsAre;

struct AgentsOnRanks : OnStage {
  std::vector<Outcome<rl::AgentStatus>> start(const BeforeStep& before_step) {
    const auto hook = [before_step](const Worker& self, std::int64_t step) -> Task<> {
      co_await self.async_sleep(10us);
      co_await before_step(self, step);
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

LONG_STAGE_TEST(AgentsOnRanks, EveryAlgorithmLearnsEvaluatesAndResumes) {
  options.eval_every = 48;
  options.eval_episodes = 1;
  for (const SmallLearner& learner : every_algorithm()) {
    SCOPED_TRACE(learner.name);
    options.algorithm = learner.algorithm;
    options.logdir = scratch / learner.name;
    for (const std::int64_t steps : {64, 128}) {
      options.max_steps = steps;
      agents.clear();
      const auto runs = job.on_each([&](Rank& rank) {
        return agents.emplace_back(rank.runtime, learner.counting(6), options, learner.is_recurrent)
            .agent.async_run(stage.capture());
      });
      for (int rank = 0; rank < 3; ++rank) {
        EXPECT_EQ(runs[rank].get().resumed_from_step >= 64, steps == 128);
        EXPECT_EQ(runs[rank].get().best_eval_return, 6);
        EXPECT_THAT(runs[rank].get().losses, testing::Not(testing::IsEmpty()));
      }
      EXPECT_TRUE(is_same(agents[2].variables(), agents[0].variables()));
    }
  }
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
