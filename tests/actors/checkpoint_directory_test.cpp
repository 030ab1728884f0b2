#include "tests/support/actors.hpp"
#include "tests/support/files.hpp"

namespace troupe::test {
namespace {

using testing::ElementsAre;

class Checkpoints : public InVirtualTime {
 protected:
  static Checkpoint at_step(int step) { return {step, {{"w", scalar(step)}}}; }

  Scratch scratch;
  CheckpointDirectory directory{runtime, scratch.path(), {.keep = 2}};
};

TEST_F(Checkpoints, TheNewestFewAreKeptAndOtherFilesAreLeftAlone) {
  scratch.write("step-1.safetensors.mine", "");
  scratch.write("step-3.safetensors.partial", "from a crash");
  EXPECT_FALSE(directory.load_latest().checkpoint);
  for (const int step : {8, 9, 10}) directory.save(at_step(step));
  EXPECT_THAT(names_in(scratch.path()),
              ElementsAre("step-1.safetensors.mine", "step-10.safetensors", "step-9.safetensors"));
  EXPECT_EQ(directory.load_latest().checkpoint->tensors.at("w").item<int>(), 10);
}

TEST_F(Checkpoints, ADamagedOneIsSkippedAndNeverPushesOutAGoodOne) {
  scratch.write("step-50.safetensors", "damaged");
  scratch.write("step-60.safetensors", "damaged");
  EXPECT_FAILS(Errc::bad_format, "every checkpoint is damaged", directory.load_latest());
  directory.save(at_step(1));
  const LatestCheckpoint latest = directory.load_latest();
  EXPECT_EQ(latest.checkpoint->step, 1);
  ASSERT_EQ(latest.skipped.size(), 2);
  EXPECT_THAT(latest.skipped[0].what(), testing::HasSubstr("step-60"));
}

TEST_F(Checkpoints, ThoseAlreadyAskedForAreWrittenWhenTheRuntimeGoes) {
  std::vector<Call<>> saves(2);
  directory.async_save(at_step(1), saves[0].token());
  directory.async_save(at_step(2), saves[1].token());
  destroy_runtime();
  EXPECT_TRUE(saves[1].succeeded());
  EXPECT_THAT(names_in(scratch.path()), ElementsAre("step-1.safetensors", "step-2.safetensors"));
}

TEST_F(Checkpoints, AFailedSaveRemovesNothing) {
  for (const int step : {1, 2}) directory.save(at_step(step));
  std::filesystem::create_directory(scratch / "step-3.safetensors.partial");
  EXPECT_FAILS(Errc::io, "step-3", directory.save(at_step(3)));
  EXPECT_EQ(read_checkpoint(scratch / "step-1.safetensors").step, 1);
}

}  // namespace
}  // namespace troupe::test
