#include "tests/support/environments.hpp"
#include "tests/support/files.hpp"

namespace troupe::test {
namespace {

using testing::ElementsAre;
using testing::Pair;

struct Evaluations : OnStage {
  /// Episodes of 3 steps, each of which earns `*reward`.
  rl::EnvironmentSpec paying() const {
    struct Paying final : Counting {
      explicit Paying(std::shared_ptr<const double> given) : reward(std::move(given)) {}
      Task<rl::Step> step(Tensor /*action*/) override {
        co_return rl::Step{
            .observation = tensor({++count}), .reward = *reward, .info = {{"count", count}}};
      }
      std::shared_ptr<const double> reward;
    };
    rl::EnvironmentSpec spec = Counting::spec(3);
    spec.make = [paid = reward](const Worker&) { return std::make_unique<Paying>(paid); };
    return spec;
  }

  Scratch scratch;
  std::shared_ptr<double> reward = std::make_shared<double>(1);
  rl::AgentOptions options{.algorithm = rl::Ppo{.epochs = 1},
                           .workers = 1,
                           .rollout_steps = 6,
                           .logdir = scratch.path(),
                           .log_every = 1,
                           .eval_episodes = 2};
};

LONG_STAGE_TEST(Evaluations, TheBestCheckpointIsKeptAcrossResumes) {
  const auto run = [&](std::int64_t steps, double paid) {
    options.max_steps = steps;
    *reward = paid;
    return SmallAgent(runtime, paying(), options).agent.run();
  };
  const auto best_step = [&] { return read_checkpoint(scratch / "best.safetensors").step; };
  options.eval_every = 12;
  EXPECT_EQ(run(18, 2).best_eval_return, 6);
  EXPECT_EQ(best_step(), 18);
  const rl::AgentStatus worse = run(24, 1);
  EXPECT_EQ(worse.eval_return, 3);
  EXPECT_EQ(worse.best_eval_return, 6);
  EXPECT_EQ(best_step(), 18);
  EXPECT_EQ(run(30, 3).best_eval_return, 9);
  EXPECT_EQ(best_step(), 30);
  EXPECT_THAT(read_logged_run(scratch.path()).scalars.at("eval/return"),
              ElementsAre(Pair(12, 6), Pair(18, 6), Pair(24, 3), Pair(30, 9)));

  scratch.write("best.safetensors", "my own");
  EXPECT_FAILS(Errc::already_exists, "would be replaced", run(36, 4));
  EXPECT_EQ(read_file(scratch / "best.safetensors"), "my own");
}

LONG_STAGE_TEST(Evaluations, AHookMayEvaluate) {
  std::optional<SmallAgent> small;
  std::vector<double> returns;
  options.max_steps = 12;
  options.after_update = [&](const rl::AgentStatus&) -> Task<> {
    const rl::Evaluation result = co_await small->agent.async_evaluate();
    returns.push_back(result.mean_return());
    ++*reward;
  };
  small.emplace(runtime, paying(), options);
  small->agent.run();
  EXPECT_THAT(returns, ElementsAre(3, 6));
  EXPECT_THAT(small->agent.evaluate({.episodes = 2}), testing::FieldsAre(ElementsAre(9, 9), 6));
}

STAGE_TEST(Evaluations, ReplayACrashedEpisodeAndNeverHang) {
  const auto evaluate = [&](const BeforeStep& hook, const rl::EvaluationOptions& plan) {
    const rl::EnvironmentSpec spec = with_hook(Counting::spec(3), hook);
    const Graph graph;
    return rl::evaluate(runtime, Session(runtime, graph), rl::mlp(graph, spec, {.hidden = {}}),
                        spec, plan);
  };
  const BeforeStep crash = [](const Worker& /*self*/, std::int64_t step) -> Task<> {
    if (step == 4) throw std::range_error("step 4 went wrong");
    co_return;
  };
  EXPECT_THAT(evaluate(crash, {.episodes = 3, .max_restarts = 2}),
              testing::FieldsAre(ElementsAre(3, 3, 3), 9));
  EXPECT_FAILS(Errc::failed, "step 4 went wrong",
               evaluate(crash, {.episodes = 3, .max_restarts = 1}));
  EXPECT_FAILS(Errc::failed, "has not ended after 2 steps",
               evaluate(crash, {.longest_episode = 2, .max_restarts = 9}));
  const BeforeStep stall = [](const Worker& self, std::int64_t step) {
    return self.async_sleep(step == 2 ? 1h : 2s);
  };
  EXPECT_FAILS(Errc::deadline_exceeded, "has not answered for 3 s",
               evaluate(stall, {.step_deadline = 3s}));
}

LONG_STAGE_TEST(Evaluations, NoEvaluationCostsTheLearnerWhatItHasLearnt) {
  std::optional<SmallAgent> small;
  const auto run_to = [&](std::int64_t steps, const std::function<void()>& in_evaluation) {
    const auto hook = [=](const Worker& self, std::int64_t /*step*/) -> Task<> {
      if (self.name() == "player") in_evaluation();
      co_return;
    };
    options.max_steps = steps;
    small.emplace(runtime, with_hook(Counting::spec(1'000'000), hook), options);
    return small->agent.run();
  };
  options.eval_every = 6;
  options.eval_episode_steps = 7;
  options.max_failed_rollouts = 1;
  EXPECT_EQ(run_to(6, [] {}).eval_return, 7);
  EXPECT_FAILS(Errc::failed, "no display",
               run_to(100, [] { throw std::range_error("no display"); }));
  options.eval_episode_steps = 1'000'000;
  const rl::AgentStatus stopped = run_to(100, [&] { small->agent.request_stop(); });
  EXPECT_EQ(stopped.resumed_from_step, 12);
  EXPECT_EQ(stopped.eval_return, std::nullopt);
  EXPECT_THAT(names_in(scratch / "checkpoints"), testing::Contains("step-18.safetensors"));
}

LONG_STAGE_TEST(Evaluations, TheLogsHaveTheRateTheLengthsAndTheInfos) {
  options.max_steps = 18;
  options.rate_schedule = optim::linear_decay(0.5, 0, 24);
  SmallAgent(runtime, paying(), options).agent.run();
  const auto learner = read_logged_run(scratch.path()).scalars;
  EXPECT_THAT(learner.at("learning_rate"),
              ElementsAre(Pair(6, 0.5), Pair(12, 0.375), Pair(18, 0.25)));
  EXPECT_THAT(learner.at("length/mean"), testing::Each(Pair(testing::_, 3)));
  EXPECT_THAT(learner.at("loss/explained_variance"),
              testing::Each(Pair(testing::_, testing::Le(1))));
  EXPECT_THAT(read_logged_run(scratch / "workers/w0").scalars.at("info/count"),
              testing::IsSupersetOf({Pair(6, 2), Pair(12, 2), Pair(18, 2)}));
}

LONG_STAGE_TEST(Evaluations, NormalizedRewardsTeachTheSameWhateverTheirUnit) {
  options.logdir.clear();
  options.max_steps = 18;
  options.normalize_rewards = true;
  const auto value_loss = [&](double paid) {
    *reward = paid;
    const rl::AgentStatus status = SmallAgent(runtime, paying(), options).agent.run();
    EXPECT_EQ(status.mean_return, 3 * paid);
    return status.losses.at("loss/value");
  };
  const double usual = value_loss(1);
  EXPECT_NEAR(value_loss(1024), usual, usual * 1e-4);
  options.normalize_rewards = false;
  EXPECT_GT(value_loss(1024), 1000 * usual);
}

}  // namespace
}  // namespace troupe::test
