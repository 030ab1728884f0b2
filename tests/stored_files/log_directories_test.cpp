#include "tests/actors/frontends/cli/program.hpp"
#include "tests/support/actors.hpp"

namespace troupe::test {
namespace {

using testing::ElementsAre;
using testing::Key;

/// Runs commands on copies of the log directories that release 0.1 wrote.
class StoredByRelease01 : public testing::Test {
 protected:
  std::filesystem::path copy_of(const std::string& name) const {
    std::filesystem::copy(data_file("release-0.1/" + name), scratch / name,
                          std::filesystem::copy_options::recursive);
    return scratch / name;
  }

  Scratch scratch;
};

TEST_F(StoredByRelease01, ATrainingResumes) {
  const std::filesystem::path logdir = copy_of("train");
  const Words train{"train",      "--data",       data_file("datasets/excel.csv"),
                    "--encoding", "windows-1252", "--logdir",
                    logdir};
  const NamedTensors request{{"features", tensor({0.1F, -20.F, 1000.F}, {1, 3})}};
  const Runtime runtime({.threads = 1});
  const OnnxModel old = read_onnx(logdir / "model.onnx");
  EXPECT_EQ(nlohmann::json::parse(old.metadata().at("class_names")).at(1), "dög");

  // With no epoch left to train, the command exports the same model from the checkpoint.
  std::filesystem::remove(logdir / "model.onnx");
  EXPECT_EQ(troupe_json(train + Words{"--epochs", "1"}).at("resumed_from_step"), 1);
  EXPECT_THAT(Predictor::load(runtime, logdir / "model.onnx").run(request),
              testkit::tensors_near(Predictor(runtime, old).run(request)));
  EXPECT_EQ(troupe_json(train + Words{"--epochs", "2"}).at("steps"), 2);
  EXPECT_THAT(read_logged_run(logdir).scalars.at("loss/test"), ElementsAre(Key(1), Key(2)));
}

TEST_F(StoredByRelease01, AnAgentPlaysAndResumes) {
  const std::filesystem::path logdir = copy_of("rl");
  EXPECT_GT(troupe_json({"rl", "--eval", logdir, "--episodes", "10"}).at("mean_return"), 100);
  const nlohmann::json resumed = troupe_json({"rl", "--logdir", logdir, "--steps", "10500"});
  EXPECT_EQ(resumed.at("resumed_from_step"), 10240);
  EXPECT_EQ(resumed.at("env_steps"), 10240 + (2 * 256));  // Each update takes 256 steps.
}

TEST_F(StoredByRelease01, AModelRuns) {
  troupe_json({"run", data_file("release-0.1/library/model.onnx"), "--input",
               data_file("release-0.1/library/array.npy"), "--output-dir", scratch.path()});
  EXPECT_TRUE(is_same(read_npy(scratch / "y.npy"), tensor({-3.75F, -11.F, 16.5F, 10.F}, {2, 2})));
}

TEST_F(StoredByRelease01, InspectKnowsEachKindOfFile) {
  for (const auto& [name, kind] : {std::pair{"model.onnx", "model"},
                                   {"checkpoint.safetensors", "checkpoint"},
                                   {"plain.safetensors", "safetensors"},
                                   {"array.npy", "array"},
                                   {"arrays.npz", "arrays"},
                                   {"logs", "logdir"}})
    EXPECT_EQ(troupe_json({"inspect", data_file("release-0.1/library") / name}).at("kind"), kind);
}

}  // namespace
}  // namespace troupe::test
