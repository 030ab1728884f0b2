#include <csignal>

#include <troupe/onnx.hpp>
#include <troupe/predictor.hpp>

#include "tests/actors/frontends/cli/program.hpp"
#include "tests/support/actors.hpp"
#include "tests/support/models.hpp"

namespace troupe::test {
namespace {

using testing::HasSubstr;

class RlCommand : public testing::Test {
 protected:
  Words rl(const Words& flags) const { return Words{"rl", "--logdir", scratch / "logs"} + flags; }
  void expect_solved(const Words& flags, double target) const {
    const nlohmann::json result =
        troupe_json(rl(flags + Words{"--target-return", std::to_string(target)}));
    EXPECT_EQ(result["solved"], true);
    EXPECT_GE(result["mean_return"], target);
  }

  Scratch scratch;
};

TEST_F(RlCommand, SolvingCartPoleWithPpoGivesAPolicyThatBalances) {
  expect_solved({}, 475);
  EXPECT_GT(troupe_json({"rl", "--eval", scratch / "logs", "--episodes", "5"})["mean_return"], 475);
}
TEST_F(RlCommand, SolvingCartPoleWithImpala) { expect_solved({"--algo", "impala"}, 475); }
TEST_F(RlCommand, SolvingCartPoleWithA3c) { expect_solved({"--algo", "a3c"}, 475); }
TEST_F(RlCommand, SolvingCartPoleWith32AsynchronousWorkers) {
  expect_solved({"--algo", "a3c", "--workers", "32"}, 475);
}
TEST_F(RlCommand, SolvingPendulum) { expect_solved({"--env", "Pendulum-v1"}, -200); }
TEST_F(RlCommand, SolvingPendulumWithSac) {
  expect_solved({"--env", "Pendulum-v1", "--algo", "sac", "--minibatch", "64"}, -200);
}
TEST_F(RlCommand, SolvingPendulumWithTd3) {
  expect_solved({"--env", "Pendulum-v1", "--algo", "td3", "--minibatch", "64"}, -200);
}
TEST_F(RlCommand, SolvingCartPoleWithDqnKeepsItsBestCheckpoint) {
  expect_solved({"--algo", "dqn", "--eval-every", "5000", "--episodes", "3"}, 300);
  const Words evaluation{"rl", "--eval", scratch / "logs/best.safetensors", "--episodes", "3"};
  EXPECT_GT(troupe_json(evaluation)["mean_return"], 200);
  EXPECT_TRUE(is_same(
      read_onnx(scratch / "logs/best.onnx").weights().at("action_values/output/bias"),
      read_checkpoint(scratch / "logs/best.safetensors").tensors.at("action_values/output/bias")));
}
TEST_F(RlCommand, SolvingAcrobot) { expect_solved({"--env", "Acrobot-v1"}, -100); }

TEST_F(RlCommand, LogsEachWorkerAndTheLearner) {
  const Stopwatch stopwatch;
  const nlohmann::json result =
      troupe_json(rl({"--steps", "1024", "--workers", "2", "--epochs", "1"}));
  EXPECT_EQ(result["env_steps"], 1024);
  EXPECT_EQ(result["solved"], false);
  EXPECT_EQ(result["restarts"], 0);
  // The rate is measured within the run's seconds, and those within the command's.
  EXPECT_LT(result["seconds"], stopwatch.seconds());
  EXPECT_GT(result["steps_per_second"].get<double>() * result["seconds"].get<double>(), 1024);
  const auto learner = read_logged_run(scratch / "logs").scalars;
  for (const char* tag :
       {"loss/policy", "loss/value", "loss/entropy", "lag/mean", "speed/steps_per_second"})
    EXPECT_TRUE(learner.contains(tag)) << tag;
  EXPECT_FLOAT_EQ(learner.at("speed/steps_per_second").back().second, result["steps_per_second"]);
  std::vector<float> returns;
  for (const char* run : {"logs/workers/w0", "logs/workers/w1"}) {
    const LoggedRun own = read_logged_run(scratch / run);
    for (const auto& [step, value] : own.scalars.at("episode/return")) returns.push_back(value);
  }
  ASSERT_EQ(result["episodes"], returns.size());
  EXPECT_NEAR(result["mean_return"],
              std::reduce(returns.begin(), returns.end(), 0.0) / std::ssize(returns), 1e-9);
}

TEST_F(RlCommand, ASignalStopsItCleanlyAndItResumesWithItsSettings) {
  Child child(Words{TROUPE_PROGRAM} + rl({"--env", "Acrobot-v1", "--algo", "impala", "--hidden",
                                          "8", "--steps", "99999999999", "--json"}));
  ASSERT_TRUE(child.wait_for("training impala"));
  child.signal(SIGINT);
  const Exit exit = child.finish();
  ASSERT_EQ(exit.status, 128 + SIGINT) << exit.err;
  const std::int64_t steps = nlohmann::json::parse(exit.out)["env_steps"];

  const Exit resumed =
      run_troupe(rl({"--steps", std::to_string(steps + 1), "--workers", "1", "--json"}));
  EXPECT_THAT(resumed.err, HasSubstr("impala on Acrobot-v1: 1 worker of"));
  EXPECT_EQ(nlohmann::json::parse(resumed.out)["resumed_from_step"], steps);
  expect_refusal(rl({"--env", "CartPole-v1"}), "whose env is Acrobot-v1");
}

TEST_F(RlCommand, ACheckpointOfFormat1IsPlayedAndResumed) {
  const std::string saved = read_file(data_file("agent-v1.safetensors"));
  const std::string step = std::to_string(read_checkpoint(data_file("agent-v1.safetensors")).step);
  const std::filesystem::path file =
      scratch.write("logs/checkpoints/step-" + step + ".safetensors", saved);
  EXPECT_GT(troupe_json({"rl", "--eval", file, "--episodes", "3"})["mean_return"], 475);
  const nlohmann::json result = troupe_json(rl({"--steps", std::to_string(std::stoll(step) + 1)}));
  EXPECT_EQ(result["resumed_from_step"], std::stoll(step));
  EXPECT_GT(result["mean_return"], 470);
  expect_refusal({"rl", "--eval", file, "--env", "Acrobot-v1"}, "but was given");
}

TEST_F(RlCommand, ACheckpointOfFormat3ResumesWithItsReplayBuffer) {
  scratch.write("logs/checkpoints/step-2048.safetensors",
                read_file(data_file("agent-dqn-v3.safetensors")));
  EXPECT_EQ(troupe_json(rl({"--steps", "2049", "--replay", "1000"}))["resumed_from_step"], 2048);
  const NamedTensors saved =
      read_checkpoint(scratch / "logs/checkpoints/step-2112.safetensors").tensors;
  // One more rollout has 64 steps, and at least one final observation for each environment.
  EXPECT_GE(saved.at("agent/algorithm/replay/0/observations").shape()[0], 300 + 64 + 4);
  EXPECT_EQ(saved.at("optimizer/q/steps").item<std::int64_t>(), (2112 - 1000) / 4);
}

TEST_F(RlCommand, APolicyOverABoxActsAsItDidWhateverItsFormat) {
  const Runtime runtime({.threads = 1});
  std::mt19937 random(1);
  const NamedTensors inputs{{"observations", random_tensor(random, {f32, {50, 3}}, -1, 1)}};
  // Each mean return is the one that the fixture's own version of troupe reported.
  for (const auto& [format, mean_return, scale] : {std::tuple("1", -697.3, 1), {"2", -64.9, 2}}) {
    const std::filesystem::path fixture = data_file(std::string("agent-box-v") + format);
    const std::filesystem::path logs = scratch / format;
    std::filesystem::copy(fixture, logs, std::filesystem::copy_options::recursive);
    EXPECT_NEAR(troupe_json({"rl", "--eval", logs, "--episodes", "2"})["mean_return"], mean_return,
                1);

    std::filesystem::remove(logs / "model.onnx");
    const std::int64_t step = troupe_json({"rl", "--logdir", logs, "--steps", "1"})["env_steps"];
    EXPECT_TRUE(are_near(Predictor(runtime, read_onnx(logs / "model.onnx")).run(inputs),
                         Predictor(runtime, read_onnx(fixture / "model.onnx")).run(inputs),
                         {1e-5, 1e-6}));

    const std::int64_t later =
        troupe_json({"rl", "--logdir", logs, "--steps", std::to_string(step + 1)})["env_steps"];
    const Checkpoint saved =
        read_checkpoint(logs / "checkpoints" / ("step-" + std::to_string(later) + ".safetensors"));
    EXPECT_EQ(saved.metadata.at("agent.format"), "3");
    EXPECT_EQ(saved.tensors.at("policy/action_scale").item<float>(), scale);
  }
}

TEST_F(RlCommand, AnEvaluationTakesATimeLimitAndRefusesALaterFormat) {
  const Words evaluation{"rl", "--episodes", "2", "--max-episode-steps", "30", "--eval"};
  EXPECT_EQ(troupe_json(evaluation + Words{data_file("agent-v1.safetensors")})["env_steps"], 60);
  Checkpoint later = read_checkpoint(data_file("agent-v1.safetensors"));
  later.metadata["agent.format"] = "4";
  write_checkpoint(scratch / "later", later);
  expect_refusal(evaluation + Words{scratch / "later"}, "of format 4");
}

TEST_F(RlCommand, ATaskThatPythonMadeIsPlayedOnlyOnATaskThatTheCommandCanMake) {
  Checkpoint saved = read_checkpoint(data_file("agent-v1.safetensors"));
  saved.metadata["env"] = "python:Mine";
  std::filesystem::create_directories(scratch / "logs/checkpoints");
  write_checkpoint(
      scratch / ("logs/checkpoints/step-" + std::to_string(saved.step) + ".safetensors"), saved);
  const Words evaluation{"rl", "--eval", scratch / "logs", "--episodes", "1"};
  expect_refusal(rl({}), "python:Mine is one that a Python program makes");
  expect_refusal(evaluation, "--env gym:ID");
  EXPECT_GT(troupe_json(evaluation + Words{"--env", "CartPole-v1"})["mean_return"], 475);
}

TEST_F(RlCommand, AnOnnxPolicyIsKeptInItsCheckpointsAndCannotBeSwapped) {
  const auto copy_to = [&](const std::string& folder) {
    scratch.write(folder + "/external.onnx.data",
                  read_file(data_file("onnx_policies/external.onnx.data")));
    return scratch.write(folder + "/external.onnx",
                         read_file(data_file("onnx_policies/external.onnx")));
  };
  const Words first{"--model", copy_to("first"), "--workers", "1", "--epochs", "1", "--steps"};
  troupe_json(rl(first + Words{"1"}));
  std::filesystem::remove_all(scratch / "first");
  EXPECT_EQ(troupe_json(rl(first + Words{"257"}))["resumed_from_step"], 256);
  EXPECT_EQ(troupe_json(rl({"--steps", "513"}))["resumed_from_step"], 512);
  EXPECT_EQ(troupe_json(rl({"--model", copy_to("moved"), "--steps", "769"}))["env_steps"], 1024);
  EXPECT_EQ(troupe_json({"rl", "--eval", scratch / "logs", "--episodes", "2"})["episodes"], 2);
  EXPECT_TRUE(is_same(read_onnx(scratch / "logs/model.onnx").weights().at("network/2.bias"),
                      read_checkpoint(scratch / "logs/checkpoints/step-1024.safetensors")
                          .tensors.at("network/2.bias")));

  scratch.write("moved/external.onnx", read_file(data_file("onnx_policies/logits.onnx")));
  expect_refusal(rl({"--model", scratch / "moved/external.onnx"}), "began with another network");
  expect_refusal(rl({"--model", "mlp"}), "whose model is");
  EXPECT_EQ(troupe_json(rl({"--steps", "1"}))["env_steps"], 1024);
}

TEST_F(RlCommand, AnOnnxPolicyThatCannotBeUsedIsRefusedBeforeAnythingIsWritten) {
  const auto with = [&](const std::string& name, const Words& flags) {
    return rl(Words{"--model", data_file("onnx_policies/" + name + ".onnx")} + flags);
  };
  expect_refusal(rl({"--model", scratch / "absent.onnx"}), "absent.onnx");
  expect_refusal(with("mean", {}), "the network's inputs are");
  expect_refusal(with("lstm", {"--algo", "dqn"}), "not recurrent");
  expect_refusal(with("lstm", {"--lstm-units", "8"}), "does not apply");
  expect_refusal(with("fixed", {"--hidden", "8"}), "needs no standard layers");
  EXPECT_FALSE(std::filesystem::exists(scratch / "logs"));
}

TEST_F(RlCommand, AVideoIsRefusedBeforeTheTrainingOrShowsAWholeEpisode) {
  if (!std::filesystem::exists("/usr/bin/ffmpeg")) GTEST_SKIP() << "tests/run installs ffmpeg";
  expect_refusal(rl({"--video", scratch / "policy.txt"}), "must end in .mp4");
  EXPECT_THAT(names_in(scratch.path()), testing::IsEmpty());
  troupe_json(rl({"--steps", "1", "--video", scratch / "trained.gif"}));
  const nlohmann::json played = troupe_json(
      {"rl", "--eval", scratch / "logs", "--episodes", "1", "--video", scratch / "again.gif"});
  const std::string video = read_file(scratch / "trained.gif");
  EXPECT_EQ(video, read_file(scratch / "again.gif"));
  expect_refusal({"rl", "--logdir", scratch / "other", "--algo", "dqn", "--rollout", "2", "--video",
                  scratch / "again.gif"},
                 "n_steps");
  EXPECT_EQ(video, read_file(scratch / "again.gif"));
  EXPECT_THAT(names_in(scratch.path()),
              testing::ElementsAre("again.gif", "logs", "other", "trained.gif"));
  // Each frame of a GIF has a graphic control extension.
  std::int64_t frames = 0;
  for (std::size_t at = 0; (at = video.find("\x21\xF9\x04", at + 1)) != std::string::npos;)
    ++frames;
  EXPECT_EQ(frames, played["env_steps"]);
}

TEST_F(RlCommand, BadFlagsAndFilesAreRefusedByName) {
  expect_refusal(rl({"--env", "Cartpole"}), "\"Cartpole\" is not built in");
  expect_refusal(rl({"--algo", "ddpg"}), "ppo, impala, a3c, sac, td3 or dqn");
  expect_refusal(rl({"--algo", "sac"}), "needs continuous actions with bounds");
  expect_refusal(rl({"--algo", "dqn", "--model", "lstm"}), "not recurrent");
  expect_refusal(rl({"--model", "cnn"}), "needs an image");
  expect_refusal(rl({"--model", "rnn"}), "mlp, cnn or lstm");
  expect_refusal(rl({"--sequence", "8"}), "does not apply to --model mlp");
  expect_refusal(rl({"--rate-schedule", "cosine"}), "constant or linear");
  expect_refusal(rl({"--wrapper", "ClipAction"}), "needs a Gymnasium task");
  expect_refusal(rl({"--env", "gym:X", "--env-arg", "g"}), "KEY=VALUE");
  expect_refusal(rl({"--episodes", "3"}), "requires --eval");
  expect_refusal(rl({"--gamma", "nan"}), "--gamma: \"nan\" is not a number from 0 to 1");
  expect_refusal(rl({"--workers", "2.5"}), "whole number");
  expect_refusal(rl({"--hidden", "64,,"}), "such as 64,64");
  expect_refusal(rl({"--algo", "a3c", "--clip", "0.1"}), "does not apply");
  expect_refusal(rl({"--env", "gym:X", "--python", scratch / "none"}), "cannot start");
  EXPECT_FALSE(std::filesystem::exists(scratch / "logs"));
  expect_refusal({"rl", "--eval", scratch.path()}, "holds no checkpoint");
  expect_refusal({"rl", "--eval", data_file("checkpoint-v1.safetensors")}, "not one of troupe rl");
}

}  // namespace
}  // namespace troupe::test
