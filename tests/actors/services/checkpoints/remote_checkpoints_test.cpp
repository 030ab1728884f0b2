#include "tests/support/files.hpp"
#include "tests/support/ranks.hpp"

namespace troupe::test {
namespace {

struct RemoteCheckpoints : OnStage {
  Scratch scratch;
  StagedJob job{stage, 3};
};

STAGE_TEST(RemoteCheckpoints, CheckpointsAreThoseOfTheFirstRank) {
  const auto directories =
      job.on_each([&](Rank& rank) { return CheckpointDirectory(rank.runtime, scratch.path()); });
  EXPECT_FALSE(directories[2].load_latest().checkpoint);
  directories[1].save({3, {{"w", scalar(1)}}});
  directories[0].save({3, {{"w", scalar(3)}}, {{"note", "kept"}}});
  for (const std::int64_t step : {3, 9}) directories[1].save({step, {{"w", scalar(9)}}});
  scratch.write("step-4.safetensors", "damaged");
  const LatestCheckpoint latest = directories[2].load_latest();
  EXPECT_THAT(latest.skipped, testing::SizeIs(1));
  EXPECT_EQ(latest.checkpoint.value().step, 3);
  EXPECT_EQ(latest.checkpoint.value().metadata.at("note"), "kept");
  EXPECT_TRUE(is_same(latest.checkpoint.value().tensors, {{"w", scalar(3)}}));
}

STAGE_TEST(RemoteCheckpoints, ARankKeepsStateOfItsOwnUnderAPathOfItsOwn) {
  int made = 0;
  const auto directories = job.on_each([&](Rank& rank) {
    return CheckpointDirectory(rank.runtime, scratch / std::to_string(made++), {.keep = 1});
  });
  for (const std::int64_t step : {1, 2}) {
    for (int rank = 0; rank < made; ++rank)
      directories[rank].save({step, {{"w", scalar(rank)}}, {{"note", "kept"}}});
  }
  for (int rank = 0; rank < made; ++rank) {
    const Checkpoint own = directories[rank].load_latest().checkpoint.value();
    EXPECT_TRUE(is_same(own.tensors, {{"w", scalar(rank)}}));
    EXPECT_EQ(own.metadata, (Metadata{{"note", "kept"}}));
    EXPECT_THAT(names_in(scratch / std::to_string(rank)),
                testing::ElementsAre("step-2.safetensors"));
  }
}

}  // namespace
}  // namespace troupe::test
