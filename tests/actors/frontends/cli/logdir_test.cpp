#include <csignal>

#include "tests/actors/frontends/cli/program.hpp"

namespace troupe::test {
namespace {

class Logdir : public WithSmallData {
 protected:
  Words rl(const std::string& steps) const {
    return {"rl", "--logdir", scratch / "logs", "--workers", "1", "--steps", steps};
  }
};

TEST_F(Logdir, AdmitsNoSecondJobUntilTheFirstIsKilled) {
  Child first(Words{TROUPE_PROGRAM} + train() + Words{"--epochs", "1000000"});
  ASSERT_TRUE(first.wait_for("epoch 1/"));
  first.signal(SIGSTOP);
  expect_refusal(train(), "in use by another job");
  first.signal(SIGKILL);
  EXPECT_EQ(first.finish().status, -SIGKILL);
  // The killed job may have saved any number of epochs, and each epoch has two steps.
  const nlohmann::json next = troupe_json(train() + Words{"--epochs", "1"});
  EXPECT_EQ(next["steps"], std::max(2, next["resumed_from_step"].get<int>()));
}

TEST_F(Logdir, KeepsAModelOfAnotherProgram) {
  const std::filesystem::path model = scratch.write("logs/model.onnx", "mine");
  expect_refusal(train(), "model.onnx is not as troupe wrote it");
  expect_refusal(rl("16"), "model.onnx is not as troupe wrote it");
  EXPECT_EQ(read_file(model), "mine");
}

TEST_F(Logdir, ReplacesOnlyTheExportOfTheRunThatItResumes) {
  const std::filesystem::path partial = scratch.write("logs/model.onnx.partial", "mine");
  const std::filesystem::path model = scratch / "logs/model.onnx";
  troupe_json(train() + Words{"--epochs", "1"});
  const std::string first = read_file(model);
  troupe_json(train() + Words{"--epochs", "2"});
  const std::string second = read_file(model);
  EXPECT_NE(second, first);
  EXPECT_EQ(read_file(partial), "mine");

  // Change the field number of the graph's name, so that the file no longer ends as troupe's
  // exports do. Saving the model again with a Protobuf library has the same effect.
  std::string edited = second;
  edited.at(edited.rfind("\x12\x06troupe")) = '\x52';
  scratch.write("logs/model.onnx", edited);
  expect_refusal(train(), "model.onnx is not as troupe wrote it");

  scratch.write("logs/model.onnx", second);
  std::filesystem::remove_all(scratch / "logs/checkpoints");
  expect_refusal(train(), "model.onnx has no checkpoints");
  EXPECT_EQ(read_file(model), second);
}

}  // namespace
}  // namespace troupe::test
