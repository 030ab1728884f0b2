#include "tests/support/actors.hpp"
#include "tests/support/events.hpp"
#include "tests/support/files.hpp"

namespace troupe::test {
namespace {

using Kind = Logged::Kind;

class Summaries : public InVirtualTime {
 protected:
  Scratch scratch;
  SummaryWriter logs{runtime, scratch.path()};
};

TEST_F(Summaries, EveryKindReachesTheFileInOrder) {
  logs.mark_start(1);
  logs.scalar("s", 0.5, 2);
  logs.histogram("h", tensor({1, 2}), 3);
  logs.text("t", "hello", 4);
  logs.image("i", Tensor::full({u8, {2, 2}}, 9), 5);
  logs.graph(Graph().input("x", f32, {}).graph());
  logs.flush();
  std::vector<std::pair<Kind, std::int64_t>> got;
  for (const Logged& entry : read_run(scratch.path())) got.emplace_back(entry.kind, entry.step);
  EXPECT_EQ(got, (decltype(got){{Kind::version, 0},
                                {Kind::start, 1},
                                {Kind::scalar, 2},
                                {Kind::histogram, 3},
                                {Kind::text, 4},
                                {Kind::image, 5},
                                {Kind::graph, 0}}));
}

TEST_F(Summaries, AreWrittenWithinASecondWithoutAFlush) {
  logs.scalar("n", 7, 1);
  host->advance(1s);
  EXPECT_EQ(read_series(scratch.path(), "n"), (Series{{1, 7}}));
}

TEST_F(Summaries, AreWrittenWhenTheRuntimeGoes) {
  logs.async_scalar("n", 7, 1, [](std::exception_ptr /*error*/) {});
  destroy_runtime();
  EXPECT_EQ(read_series(scratch.path(), "n"), (Series{{1, 7}}));
}

TEST_F(Summaries, ABadEventFailsAlone) {
  logs.scalar("n", 1, 1);
  EXPECT_FAILS(Errc::invalid_argument, "tag", logs.scalar("", 2, 2));
  EXPECT_FAILS(Errc::invalid_argument, "null", logs.histogram("h", Tensor(), 2));
  logs.scalar("n", 3, 3);
  logs.flush();
  EXPECT_EQ(read_series(scratch.path(), "n"), (Series{{1, 1}, {3, 3}}));
}

TEST_F(Summaries, ARunCannotLeaveItsDirectory) {
  for (const char* name : {"", "..", "a/../../b", "/tmp", "."}) {
    EXPECT_FAILS(Errc::invalid_argument, "cannot be a run", logs.run(name));
  }
}

TEST_F(Summaries, AFlushReportsLossesOnceAndLaterEventsGetThrough) {
  const auto obstacle = scratch.write("blocked", "a file where the run's directory should be");
  const SummaryWriter blocked = logs.run("blocked");
  blocked.scalar("n", 1, 1);
  blocked.scalar("n", 2, 2);
  logs.scalar("n", 1, 1);
  EXPECT_FAILS(Errc::io, "2 events", logs.flush());
  EXPECT_EQ(read_series(scratch.path(), "n"), (Series{{1, 1}}));

  std::filesystem::remove(obstacle);
  blocked.scalar("n", 3, 3);
  logs.flush();
  EXPECT_EQ(read_series(scratch / "blocked", "n"), (Series{{3, 3}}));
}

TEST(SummariesUnderLoad, WorkersShareOneWriterAndJoinFlushesIt) {
  const Scratch scratch;
  Runtime runtime({.threads = 3});
  const SummaryWriter logs(runtime, scratch.path());
  const Supervisor team(runtime);
  for (int worker = 0; worker < 8; ++worker) {
    team.start(std::to_string(worker), [&, worker](Worker self) -> Task<> {
      const SummaryWriter own = logs.run(self.name());
      for (int step = 0; step < 100; ++step)
        co_await own.async_scalar("reward", worker * step, step);
    });
  }
  team.join();
  for (int worker = 0; worker < 8; ++worker) {
    Series wanted(100);
    for (int step = 0; step < 100; ++step) wanted[step] = {step, worker * step};
    EXPECT_EQ(read_series(scratch / std::to_string(worker), "reward"), wanted);
    EXPECT_EQ(names_in(scratch / std::to_string(worker)).size(), 1);
  }
}

}  // namespace
}  // namespace troupe::test
