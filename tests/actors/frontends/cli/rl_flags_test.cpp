#include <troupe/checkpoint.hpp>

#include "tests/actors/frontends/cli/program.hpp"
#include "tests/support/tensors.hpp"

namespace troupe::test {
namespace {

/// Makes one update of PPO, on 16 steps, in a new log directory each time.
class RlFlags : public testing::Test {
 protected:
  nlohmann::json learn(const Words& flags) {
    logdir = scratch / std::to_string(++runs);
    return troupe_json(Words{"rl", "--logdir", logdir, "--steps", "16", "--workers", "1", "--envs",
                             "1", "--rollout", "16", "--hidden", "4", "--threads", "1"} +
                       flags);
  }

  NamedTensors weights_after(const Words& flags) {
    learn(flags);
    return read_checkpoint(logdir / "checkpoints/step-16.safetensors").tensors;
  }

  Scratch scratch;
  int runs = 0;
  std::filesystem::path logdir;
};

TEST_F(RlFlags, EachSettingOfTheLearnerChangesTheWeights) {
  const NamedTensors usual = weights_after({});
  for (const Words& flag : std::vector<Words>{{"--seed", "1"},
                                              {"--rate", "0.01"},
                                              {"--gamma", "0.5"},
                                              {"--lambda", "0.5"},
                                              {"--entropy-weight", "1"},
                                              {"--value-weight", "2"},
                                              {"--max-gradient-norm", "0.01"},
                                              {"--reward-scale", "2"},
                                              {"--normalize-rewards", "yes"},
                                              {"--epochs", "1"},
                                              {"--minibatch", "4"},
                                              {"--clip", "0.00001"}})
    EXPECT_FALSE(is_same(weights_after(flag), usual)) << flag[0];
  // None of these has anything to act on in so short a run on one CPU.
  EXPECT_TRUE(
      is_same(weights_after({"--max-lag", "2", "--step-deadline", "60", "--liveness", "60",
                             "--checkpoint-every", "100", "--device", "cpu", "--allow-tf32"}),
              usual));
}

TEST_F(RlFlags, EachSettingOfAnOffPolicyLearnerChangesWhatItSaves) {
  const auto expect_changes = [&](const Words& algorithm, const std::vector<Words>& flags) {
    const Words usual = algorithm + Words{"--learning-starts", "0"};
    const NamedTensors weights = weights_after(usual);
    EXPECT_TRUE(is_same(weights_after(usual), weights));
    for (const Words& flag : flags)
      EXPECT_FALSE(is_same(weights_after(usual + flag), weights)) << flag[0];
  };
  expect_changes({"--algo", "td3", "--env", "Pendulum-v1"}, {{"--tau", "0.5"},
                                                             {"--noise", "0.5"},
                                                             {"--n-steps", "2"},
                                                             {"--minibatch", "8"},
                                                             {"--updates-per-step", "2"}});
  expect_changes({"--algo", "dqn"}, {{"--target-every", "1"}});
}

TEST_F(RlFlags, TheResultSaysWhereAndHowItRan) {
  const nlohmann::json result = learn({"--algo", "impala", "--batch", "1"});
  EXPECT_EQ(result.at("env_steps"), 16);
  EXPECT_EQ(result.at("max_lag"), 0);
  EXPECT_EQ(result.at("dropped"), 0);
  EXPECT_EQ(result.at("ranks"), 1);
  EXPECT_EQ(result.at("logdir"), logdir.string());
}

TEST_F(RlFlags, AnEvaluationGivesTheRangeOfItsReturns) {
  learn({});
  const nlohmann::json result = troupe_json({"rl", "--eval", logdir, "--episodes", "2"});
  const double least = result.at("min_return");
  const double most = result.at("max_return");
  EXPECT_EQ(result.at("episodes"), 2);
  EXPECT_EQ(result.at("solved"), false);
  EXPECT_LE(least, most);
  EXPECT_EQ(result.at("mean_return"), (least + most) / 2);
  EXPECT_EQ(result.at("env_steps"), least + most);  // Each step of CartPole earns 1.
}

}  // namespace
}  // namespace troupe::test
