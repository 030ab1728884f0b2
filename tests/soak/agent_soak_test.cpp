#include "tests/support/environments.hpp"

namespace troupe::test {
namespace {

TEST(Soak, AnAgentCountsOnlyWholeEpisodesThroughCrashesAndPowerCuts) {
  const std::vector<SmallLearner> learners = every_algorithm();
  testkit::for_each_schedule(90, [&](testkit::Stage& stage) {
    const SmallLearner& learner = learners.at(stage.choose(static_cast<int>(learners.size())));
    rl::AgentOptions options{.algorithm = learner.algorithm,
                             .normalize_rewards = stage.choose(2) == 1,
                             .workers = 2,
                             .rollout_steps = 2,
                             .max_lag = stage.choose(2),
                             .max_steps = 16,
                             .logdir = "job",
                             .checkpoint_every = 4,
                             .eval_every = stage.choose(2) == 1 ? 8 : 0,
                             .eval_episodes = 1,
                             .max_failed_rollouts = 1000};
    options.supervisor.strategy = static_cast<Strategy>(stage.choose(3));
    options.supervisor.max_restarts = 10'000;
    stage.faults().crash("*/workers/*", testkit::by_chance(0.03));
    stage.faults().crash("*/evaluation/player", testkit::by_chance(0.03));
    stage.faults().delay("*", 5ms, testkit::by_chance(0.01));
    const testkit::Fault power = stage.faults().cut_power(testkit::nth(1 + stage.choose(40)));
    const auto run = [&] {
      return SmallAgent(stage.runtime(), learner.counting(3), options, learner.is_recurrent)
          .agent.run();
    };
    const std::exception_ptr error = thrown_by(run);
    EXPECT_TRUE(!error || (power.hits() > 0 && is_error(error, Errc::io)))
        << is_error(error, Errc::io).message();
    stage.advance(1s);
    power.lift();

    options.max_steps = 24;
    const rl::AgentStatus status = run();
    EXPECT_GE(status.steps, 24);
    EXPECT_EQ(status.mean_return, status.episodes > 0 ? std::optional(3.) : std::nullopt);
    EXPECT_LE(status.max_lag, options.max_lag);
    stage.advance(1s);
  });
}

}  // namespace
}  // namespace troupe::test
