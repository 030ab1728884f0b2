#include "tests/actors/frontends/cli/program.hpp"
#include "tests/release/0.1/user.hpp"

namespace user {
namespace {

class Release01Commands : public testing::Test {
 protected:
  /// In `line`, a word that starts with `~` is in the scratch folder, and one with `@` in
  /// tests/data. The result must have each of `keys`.
  nlohmann::json command(const std::string& line, const std::string& keys = "") const {
    test::Words words;
    std::istringstream text(line);
    for (std::string word; text >> word; words.push_back(word)) {
      if (word[0] == '~') word = scratch / word.substr(1);
      if (word[0] == '@') word = data_file(word.substr(1));
    }
    nlohmann::json result = test::troupe_json(words);
    text = std::istringstream(keys);
    for (std::string key; text >> key;)
      EXPECT_TRUE(result.contains(key)) << key << " in " << result;
    return result;
  }

  void copy_fixture(const std::string& name) const {
    std::filesystem::copy(data_file("release-0.1/" + name), scratch / name,
                          std::filesystem::copy_options::recursive);
  }

  Scratch scratch;
};

TEST_F(Release01Commands, TakeTheirFlagsAndGiveTheirKeys) {
  const std::string computing = " --threads 1 --device cpu --allow-tf32";
  const std::string learning = computing + " --seed 1 --liveness 60 --checkpoint-every 100";
  const std::string data =
      " @datasets/table.csv --label label --ignore b --test-data @datasets/table.csv --shape 2,1"
      " --header 1 --decimal . --skip-damaged";
  command("info --threads 1", "version threads threads_source isa devices");
  command("inspect --dataset" + data,
          "kind train_rows test_rows features feature_names label class_names "
          "skipped_records checksum");
  command("train --logdir ~train --model mlp --epochs 1 --batch 4 --workers 2 --async --data" +
              data + learning,
          "steps resumed_from_step loss accuracy train_rows test_rows skipped_records "
          "samples_per_second restarts ranks logdir");
  command(
      "rl --logdir ~ppo --env CartPole-v1 --algo ppo --workers 1 --steps 16 --target-return 400 "
      "--hidden 4,4 --max-lag 2 --value-weight 0.5 --max-gradient-norm 1 --step-deadline 60 "
      "--python python3 --envs 1 --rollout 8 --rate 0.01 --gamma 0.9 --lambda 0.9 "
      "--entropy-weight 0 --reward-scale 1 --normalize no --epochs 1 --minibatch 4 --clip 0.2" +
          learning,
      "env_steps mean_return solved seconds steps_per_second restarts episodes max_lag dropped "
      "resumed_from_step ranks logdir");
  command("rl --steps 16 --batch 1 --algo impala --logdir ~impala", "env_steps");
  command("rl --steps 16 --batch 1 --algo a3c --logdir ~a3c", "env_steps");
  command("rl --eval ~ppo --episodes 1",
          "episodes env_steps mean_return min_return max_return solved");
  command(
      "run @release-0.1/library/model.onnx --input @release-0.1/library/array.npy --repeat 2 "
      "--output-dir ~out" +
          computing,
      "median_ms first_ms repeat threads device cpu_fallbacks outputs");
  EXPECT_EQ(read_npy(scratch / "out/y.npy").shape(), Shape({2, 2}));

  for (const auto& [path, kind] : {std::pair{"model.onnx", "model"},
                                   {"checkpoint.safetensors", "checkpoint"},
                                   {"plain.safetensors", "safetensors"},
                                   {"array.npy", "array"},
                                   {"arrays.npz", "arrays"},
                                   {"logs", "logdir"}})
    EXPECT_EQ(command(std::string("inspect @release-0.1/library/") + path).at("kind"), kind);
}

TEST_F(Release01Commands, ResumeATrainingOfThatRelease) {
  copy_fixture("train");
  const std::string train =
      "train --data @datasets/excel.csv --encoding windows-1252 --logdir ~train --epochs ";
  const NamedTensors request{{"features", tensor({0.1F, -20.F, 1000.F}, {1, 3})}};
  const Runtime runtime({.threads = 1});
  const OnnxModel old = read_onnx(scratch / "train/model.onnx");
  EXPECT_EQ(nlohmann::json::parse(old.metadata().at("class_names")).at(1), "dög");

  // With nothing left to do, it exports the same model from the checkpoint.
  std::filesystem::remove(scratch / "train/model.onnx");
  EXPECT_EQ(command(train + "1").at("resumed_from_step"), 1);
  EXPECT_THAT(Predictor::load(runtime, scratch / "train/model.onnx").run(request),
              tensors_near(Predictor(runtime, old).run(request)));
  EXPECT_EQ(command(train + "2").at("steps"), 2);
  EXPECT_EQ(troupe::read_logged_run(scratch / "train").scalars.at("loss/test").front().first, 1);
}

TEST_F(Release01Commands, ResumeAnAgentOfThatRelease) {
  copy_fixture("rl");
  EXPECT_GT(command("rl --eval ~rl --episodes 10").at("mean_return"), 100);
  const nlohmann::json resumed = command("rl --logdir ~rl --steps 10500");
  EXPECT_EQ(resumed.at("resumed_from_step"), 10240);
  EXPECT_GT(resumed.at("env_steps"), 10240);
}

}  // namespace
}  // namespace user
