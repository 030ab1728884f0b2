#include <csignal>

#include <troupe/checkpoint.hpp>

#include "tests/actors/frontends/cli/program.hpp"
#include "tests/support/events.hpp"
#include "tests/support/tensors.hpp"

namespace troupe::test {
namespace {

using nlohmann::json;
using testing::HasSubstr;

class Train : public WithSmallData {
 protected:
  std::filesystem::path checkpoint_path(const std::string& logdir, int step) const {
    return scratch / logdir / "checkpoints" / ("step-" + std::to_string(step) + ".safetensors");
  }

  /// The weights and the optimizer's state, once a run has ended.
  NamedTensors trained(const std::string& logdir, const Words& flags) const {
    return read_checkpoint(checkpoint_path(logdir, troupe_json(train(logdir) + flags)["steps"]))
        .tensors;
  }
};

TEST_F(Train, ReportsLogsAndSaves) {
  const Stopwatch stopwatch;
  const Exit exit =
      run_troupe(train("my logs") + Words{"--epochs", "6", "--batch", "20", "--json"});
  ASSERT_EQ(exit.status, 0) << exit.err;
  const json result = json::parse(exit.out);
  EXPECT_EQ(result["steps"], 66);
  EXPECT_EQ(result["resumed_from_step"], 0);
  EXPECT_EQ(result["accuracy"], 1);
  EXPECT_EQ(result["train_rows"], 203);
  EXPECT_EQ(result["test_rows"], 50);
  EXPECT_EQ(result["restarts"], 0);
  EXPECT_GT(result["samples_per_second"], 6 * 203 / stopwatch.seconds());
  EXPECT_THAT(exit.err, HasSubstr("epoch 6/6"));
  EXPECT_THAT(exit.err, HasSubstr("tensorboard --logdir '" + (scratch / "my logs").string() + "'"));
  EXPECT_THAT(exit.err, testing::Not(HasSubstr("\r")));

  const Series losses = read_series(scratch / "my logs", "loss/test");
  ASSERT_EQ(losses.size(), 6);
  EXPECT_FLOAT_EQ(losses.back().second, result["loss"]);
  EXPECT_EQ(read_series(scratch / "my logs/workers/w3", "loss/worker").size(), 3);
  EXPECT_THAT(
      names_in(scratch / "my logs/checkpoints"),
      testing::ElementsAre("step-44.safetensors", "step-55.safetensors", "step-66.safetensors"));
}

TEST_F(Train, GivesTheSameBitsAtAnyThreadCountAndOthersForAnotherSeed) {
  for (const std::string model : {"mlp", "cnn"}) {
    const Words flags{"--model", model, "--epochs", "2"};
    const NamedTensors one = trained(model + "1", flags + Words{"--threads", "1"});
    EXPECT_TRUE(is_same(trained(model + "2", flags + Words{"--threads", "2"}), one));
    EXPECT_TRUE(is_same(trained(model + "5", flags + Words{"--threads", "5"}), one));
    EXPECT_FALSE(is_same(trained(model + "s", flags + Words{"--seed", "1"}), one));
  }
}

TEST_F(Train, TheBatchIsTheTotalOverWorkers) {
  const NamedTensors alone =
      trained("alone", {"--epochs", "1", "--batch", "100", "--workers", "1"});
  const NamedTensors shared =
      trained("shared", {"--epochs", "1", "--batch", "100", "--workers", "7"});
  const std::string moment = "optimizer/first_moment/output/weights";
  EXPECT_TRUE(is_near(shared.at(moment), alone.at(moment), {1e-3, 1e-5}));
}

TEST_F(Train, ResumesFromTheMiddleOfAnEpochPastADamagedCheckpoint) {
  const Words flags{"--epochs", "2", "--batch", "20", "--checkpoint-every", "5"};
  const NamedTensors unbroken = trained("logs", flags);
  std::filesystem::resize_file(checkpoint_path("logs", 22), 1000);
  const Exit exit = run_troupe(train() + Words{"--epochs", "2", "--json"});
  EXPECT_THAT(exit.err, HasSubstr("skipping a checkpoint"));
  EXPECT_EQ(json::parse(exit.out)["resumed_from_step"], 20);
  EXPECT_TRUE(is_same(read_checkpoint(checkpoint_path("logs", 22)).tensors, unbroken));
}

TEST_F(Train, AFinishedRunIsOnlyEvaluated) {
  const json first = troupe_json(train());
  const json again = troupe_json(train());
  EXPECT_EQ(again["resumed_from_step"], first["steps"]);
  EXPECT_EQ(again["steps"], first["steps"]);
  EXPECT_EQ(again["loss"], first["loss"]);
}

TEST_F(Train, ASignalStopsItCleanlyAndTheResumedRunHasTheSameBits) {
  for (const int signal : {SIGINT, SIGTERM}) {
    const std::string logdir = std::to_string(signal);
    Child child(Words{TROUPE_PROGRAM} + train(logdir) +
                Words{"--epochs", "1000000", "--batch", "5", "--json"});
    ASSERT_TRUE(child.wait_for("epoch 1/"));
    child.signal(signal);
    const Exit exit = child.finish();
    ASSERT_EQ(exit.status, 128 + signal) << exit.err;
    const int step = json::parse(exit.out)["steps"];
    EXPECT_EQ(read_checkpoint(checkpoint_path(logdir, step)).step, step);
    EXPECT_EQ(read_series(scratch / logdir, "loss/train").size(), step / 20);

    const Words flags{"--epochs", std::to_string((step / 41) + 1), "--batch", "5"};
    EXPECT_TRUE(is_same(trained(logdir, flags), trained(logdir + "-unbroken", flags)));
  }
}

TEST_F(Train, AsynchronousWorkersEachCommitTheirOwnUpdates) {
  const json result = troupe_json(train() + Words{"--async", "--batch", "29", "--workers", "3"});
  EXPECT_EQ(result["accuracy"], 1);
  const Checkpoint last = read_checkpoint(checkpoint_path("logs", 35));
  EXPECT_EQ(last.tensors.at("optimizer/steps").item<std::int64_t>(), 3 * 35);
}

TEST(FashionMnist, OneEpochOfTheMlpLearns) {
  const Scratch scratch;
  const json result = troupe_json({"train", "--epochs", "1", "--logdir", scratch.path()});
  EXPECT_EQ(result["train_rows"], 60'000);
  EXPECT_GT(result["accuracy"], 0.83);
}

}  // namespace
}  // namespace troupe::test
