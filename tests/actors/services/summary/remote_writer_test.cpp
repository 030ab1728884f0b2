#include "tests/support/events.hpp"
#include "tests/support/files.hpp"
#include "tests/support/ranks.hpp"

namespace troupe::test {
namespace {

struct RemoteWriters : OnStage {
  Scratch scratch;
  StagedJob job{stage, 3};
};

STAGE_TEST(RemoteWriters, TheNextWriterOfARunGetsANewFile) {
  for (const int step : {1, 2}) {
    SummaryWriter(job[2].runtime, scratch.path()).scalar("n", step, step);
    stage.advance(1s);
  }
  EXPECT_THAT(names_in(scratch / "rank-2"), testing::SizeIs(2));
  EXPECT_EQ(read_series(scratch / "rank-2", "n"), (Series{{1, 1}, {2, 2}}));
}

STAGE_TEST(RemoteWriters, WritersThatNameARankShareItsRuns) {
  const int holder = stage.choose(3);
  const auto writers = job.on_each([&](Rank& rank) {
    SummaryWriter logs(rank.runtime, scratch.path(), {.rank = holder});
    logs.run("all").scalar("rank", rank.cluster.rank(), rank.cluster.rank());
    return logs;
  });
  for (const SummaryWriter& logs : writers) logs.sync();
  EXPECT_THAT(names_in(scratch / "all"), testing::SizeIs(1));
  EXPECT_THAT(read_series(scratch / "all", "rank"),
              testing::UnorderedElementsAreArray(Series{{0, 0}, {1, 1}, {2, 2}}));
}

STAGE_TEST(RemoteWriters, AFlushReportsAFailedWriteOnTheRankThatHoldsTheFiles) {
  const SummaryWriter logs(job[2].runtime, scratch.write("file", "") / "logs");
  logs.scalar("loss", 1, 1);
  EXPECT_FAILS(Errc::io, "file/logs", logs.flush());
}

}  // namespace
}  // namespace troupe::test
