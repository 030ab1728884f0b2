#include <unistd.h>

#include "tests/support/actors.hpp"
#include "tests/support/faults.hpp"
#include "tests/support/files.hpp"

namespace troupe::test {
namespace {

using testing::ElementsAre;

struct Checkpoints : OnStage {
  static Checkpoint at_step(int step) { return {step, {{"w", scalar(step)}}}; }

  Scratch scratch;
  CheckpointDirectory directory{runtime, scratch.path(), {.keep = 2}};
};

STAGE_TEST(Checkpoints, TheNewestFewAreKeptAndOtherFilesAreLeftAlone) {
  scratch.write("step-1.safetensors.mine", "");
  scratch.write("step-3.safetensors.partial", "from a crash");
  EXPECT_FALSE(directory.load_latest().checkpoint);
  for (const int step : {8, 9, 10}) directory.save(at_step(step));
  EXPECT_THAT(names_in(scratch.path()),
              ElementsAre("step-1.safetensors.mine", "step-10.safetensors", "step-9.safetensors"));
  EXPECT_EQ(directory.load_latest().checkpoint->tensors.at("w").item<int>(), 10);
  EXPECT_EQ(directory.async_load_latest(stage.capture()).get().checkpoint->step, 10);
}

STAGE_TEST(Checkpoints, ADamagedOneIsSkippedAndNeverPushesOutAGoodOne) {
  scratch.write("step-50.safetensors", "damaged");
  scratch.write("step-60.safetensors", "damaged");
  EXPECT_FAILS(Errc::bad_format, "no checkpoint can be used", directory.load_latest());
  directory.save(at_step(1));
  const LatestCheckpoint latest = directory.load_latest();
  EXPECT_EQ(latest.checkpoint->step, 1);
  ASSERT_EQ(latest.skipped.size(), 2);
  EXPECT_THAT(latest.skipped[0].what(), testing::HasSubstr("step-60"));
}

STAGE_TEST(Checkpoints, NoneIsSavedBehindOneThatWouldBeLoadedInItsPlace) {
  for (const int step : {100, 200}) directory.save(at_step(step));
  const CheckpointDirectory again(runtime, scratch.path());
  for (const int step : {10, 100})
    EXPECT_FAILS(Errc::already_exists, "step-200", again.save({step, {{"w", scalar(-1)}}}));
  EXPECT_THAT(names_in(scratch.path()),
              ElementsAre("step-100.safetensors", "step-200.safetensors"));
  EXPECT_EQ(read_checkpoint(scratch / "step-100.safetensors").tensors.at("w").item<int>(), 100);
  again.save({200, {{"w", scalar(-1)}}});
  EXPECT_EQ(again.load_latest().checkpoint->tensors.at("w").item<int>(), -1);
}

STAGE_TEST(Checkpoints, FilesOfOtherProgramsAreNeitherReplacedNorRemovedNorCounted) {
  write_safetensors(scratch / "step-2.safetensors", {{{"theirs", scalar(7)}}});
  scratch.write("step-3.safetensors", "a pickle");
  directory.save(at_step(1));
  EXPECT_FAILS(Errc::already_exists, "step-2.safetensors is not", directory.save(at_step(2)));
  directory.save(at_step(3));
  EXPECT_EQ(read_file(scratch / "step-3.safetensors.damaged-1"), "a pickle");
  EXPECT_TRUE(exists(scratch / "step-1.safetensors"));
  for (const int step : {4, 5}) directory.save(at_step(step));
  EXPECT_THAT(names_in(scratch.path()),
              ElementsAre("step-2.safetensors", "step-3.safetensors.damaged-1",
                          "step-4.safetensors", "step-5.safetensors"));
  EXPECT_TRUE(read_safetensors(scratch / "step-2.safetensors").tensors.contains("theirs"));
}

STAGE_TEST(Checkpoints, ThoseAlreadyAskedForAreWrittenWhenTheRuntimeGoes) {
  const auto saves =
      several(2, [&](int i) { return directory.async_save(at_step(i + 1), stage.capture()); });
  stage.stop_runtime();
  EXPECT_TRUE(saves[1].succeeded());
  EXPECT_THAT(names_in(scratch.path()), ElementsAre("step-1.safetensors", "step-2.safetensors"));
}

STAGE_TEST(Checkpoints, AFailedSaveRemovesNothing) {
  for (const int step : {1, 2}) directory.save(at_step(step));
  std::filesystem::create_directory(scratch / "step-3.safetensors.partial");
  EXPECT_FAILS(Errc::io, "step-3", directory.save(at_step(3)));
  EXPECT_EQ(read_checkpoint(scratch / "step-1.safetensors").step, 1);
  stage.run_until_idle();
  EXPECT_THAT(events.lines, ElementsAre("sink_failed checkpoints"));
}

/// Weights, an optimizer, and dropout that is drawn by the optimizer's step.
struct Model {
  Graph graph{{.seed = 3}};
  nn::Dense layer{graph.scope("layer"), 4, 4};
  optim::Optimizer adam{graph.scope("adam"), graph.trainable_variables(), optim::Adam{}};
  Value update = adam.minimize(mean(square(
      dropout(layer(graph.constant(Tensor::full({f32, {8, 4}}, 1))), 0.5, {7, adam.steps()}))));

  /// Trains to `step`, and gives the checkpoint of that instant.
  Checkpoint train_to(const Session& session, int step) const {
    while (session.variables().read(adam.steps()).item<std::int64_t>() < step)
      session.run({}, update);
    return {step, session.variables().snapshot(graph.variables())};
  }
};

TEST(CheckpointsInACrash, AreAllOfTheOldStepOrAllOfTheNew) {
  constexpr int crashed = 42;
  const Model model;
  std::map<std::int64_t, Checkpoint> wanted;
  {
    Runtime runtime({.threads = 2});
    const Session session(runtime, model.graph);
    for (const int step : {100, 200}) wanted[step] = model.train_to(session, step);
  }
  std::vector<std::int64_t> restored;
  for (int status = crashed; status == crashed;) {
    const Scratch scratch;
    status = in_child_process([&] {
      Runtime runtime({.threads = 2});
      const Session session(runtime, model.graph);
      const CheckpointDirectory directory(runtime, scratch.path(), {.keep = 1});
      directory.save(model.train_to(session, 100));
      std::size_t calls = 0;
      const FaultyDisk disk([&](std::size_t bytes) {
        if (calls++ == restored.size()) ::_exit(crashed);
        return std::min<std::size_t>(bytes, 300);  // So that the header, too, is cut short.
      });
      std::future<void> saved =
          directory.async_save(model.train_to(session, 200), asio::use_future);
      while (saved.wait_for(0s) != std::future_status::ready) session.run({}, model.update);
      saved.get();
    });
    ASSERT_THAT(status, testing::AnyOf(0, crashed));
    Runtime runtime({.threads = 1});
    const LatestCheckpoint latest = CheckpointDirectory(runtime, scratch.path()).load_latest();
    ASSERT_TRUE(latest.checkpoint && latest.skipped.empty()) << "at call " << restored.size();
    restored.push_back(latest.checkpoint->step);
    EXPECT_TRUE(is_same(latest.checkpoint->tensors, wanted.at(restored.back()).tensors));
  }
  // Only the sync of the directory comes after the rename.
  EXPECT_GT(std::ranges::count(restored, 100), 10);
  EXPECT_EQ(std::ranges::count(restored, 200), 2);
}

}  // namespace
}  // namespace troupe::test
