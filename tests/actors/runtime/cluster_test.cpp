#include "tests/support/events.hpp"
#include "tests/support/files.hpp"
#include "tests/support/process.hpp"
#include "tests/support/ranks.hpp"

namespace troupe::test {
namespace {

using testing::ElementsAre;

/// On each rank a worker logs, and then waits to be stopped.
struct Clusters : OnStage {
  std::vector<Supervisor> start_teams() {
    return job.on_each([&](Rank& rank) {
      Supervisor team(rank.runtime, {.name = "team"});
      const SummaryWriter logs(team, scratch.path());
      team.start("logger", [logs](Worker self) -> Task<> {
        co_await logs.async_scalar("alive", 1, 0);
        co_await self.async_sleep(std::chrono::nanoseconds::max());
      });
      return team;
    });
  }

  bool has_logged(int rank) const {
    const std::string run = rank == 0 ? "" : "rank-" + std::to_string(rank);
    return read_series(scratch / run, "alive").size() == 1;
  }

  void expect_all_to_stop(const std::vector<Supervisor>& teams, Errc code,
                          const std::string& cause) {
    stage.run_until([&] { return job.has_ended(0) && job.has_ended(1) && job.has_ended(2); });
    for (int rank = 0; rank < 3; ++rank) {
      EXPECT_TRUE(has_logged(rank)) << rank;
      if (rank == failing_rank) continue;
      EXPECT_FAILS(code, cause, teams[rank].join());
      EXPECT_THAT(job[rank].events.lines, ElementsAre("job_stopped cluster"));
      EXPECT_TRUE(is_error(job[rank].events.errors.at(0), code, cause));
    }
  }

  Scratch scratch;
  StagedJob job{stage, 3, {.liveness = 2s}};
  int failing_rank = stage.choose(3);
  std::string blamed = "rank " + std::to_string(failing_rank) + ": ";
};

STAGE_TEST(Clusters, AStopOnAnyRankStopsAllWithTheirLogsWritten) {
  const auto teams = start_teams();
  stage.run_until_idle();
  job[failing_rank].cluster.request_stop(std::make_exception_ptr(Error(Errc::io, "no disk")));
  expect_all_to_stop(teams, Errc::io, blamed + "no disk");
  EXPECT_FAILS(Errc::io, blamed + "no disk", job[0].cluster.barrier());
  EXPECT_FAILS(Errc::io, blamed + "no disk", job[1].cluster.receive(0));
  EXPECT_FAILS(Errc::io, blamed + "no disk", job[2].cluster.send(scalar(1), 0));
}

STAGE_TEST(Clusters, StoppingOneRuntimeStopsTheOthers) {
  const auto teams = start_teams();
  stage.run_until_idle();
  job[failing_rank].runtime.stop();
  expect_all_to_stop(teams, Errc::cancelled, blamed + "its runtime was stopped");
}

STAGE_TEST(Clusters, ACrashIsRestartedOnItsRankAndAnEscalationStopsAll) {
  const auto teams = start_teams();
  teams[failing_rank].start("flaky", [](Worker self) -> Task<> {
    co_await self.async_sleep(1ms);
    throw std::range_error("a lasting fault");
  });
  expect_all_to_stop(teams, Errc::failed, blamed + "worker \"team/flaky\": a lasting fault");
  EXPECT_EQ(std::ranges::count(job[failing_rank].events.lines, "restarted team/flaky"), 3);
}

STAGE_TEST(Clusters, ARankThatIsDoneLetsTheOthersFinishAndStillWritesTheirLogs) {
  job.end(0);
  stage.advance(1ms);
  const SummaryWriter logs(job[1].runtime, scratch.path());
  logs.scalar("alive", 1, 0);
  logs.flush();
  EXPECT_TRUE(has_logged(1));
  job[2].cluster.send(scalar(3), 1);
  EXPECT_EQ(job[1].cluster.receive(2).item<int>(), 3);
  EXPECT_FALSE(job.has_ended(0));
  EXPECT_THAT(job[1].events.lines, ElementsAre());
}

STAGE_TEST(Clusters, ARankThatEndsWhileOthersWaitForItStopsTheJob) {
  std::vector<Outcome<>> waits;
  for (const int rank : {(failing_rank + 1) % 3, (failing_rank + 2) % 3})
    waits.push_back(job[rank].cluster.async_barrier(stage.capture()));
  stage.yield();
  job.end(failing_rank);
  for (const Outcome<>& wait : waits)
    EXPECT_TRUE(is_error(error_of(wait), Errc::unavailable, blamed + "it has ended, but rank"));
}

LONG_STAGE_TEST(Clusters, ASilentRankIsNamedAtTheLivenessLimit) {
  const auto teams = start_teams();
  stage.advance(10s);
  EXPECT_THAT(job[0].events.lines, ElementsAre());
  const Outcome wait = job[0].cluster.async_barrier(stage.capture());
  stage.advance(200ms);
  EXPECT_THAT(job[0].runtime.snapshot().find("cluster")->waiting_for,
              ElementsAre("rank 1 in barrier", "rank 2 in barrier"));

  job.network.cut_off(2);
  const std::chrono::nanoseconds cut_at = stage.elapsed();
  EXPECT_TRUE(is_error(error_of(wait), Errc::unavailable, "rank 2: it is unavailable"));
  stage.run_until([&] { return job.has_ended(0) && job.has_ended(1); });
  EXPECT_THAT(stage.elapsed() - cut_at, testing::AllOf(testing::Gt(1800ms), testing::Lt(2400ms)));
  EXPECT_FAILS(Errc::unavailable, "rank 2: it is unavailable", teams[1].join());
  // The rank that is cut off ends too.
  EXPECT_FAILS(Errc::unavailable, "has heard nothing from it for 2 s", teams[2].join());
}

STAGE_TEST(Clusters, AFailedTransferEndsTheJobAtOnce) {
  job.network.break_links_to(2);
  EXPECT_FAILS(Errc::unavailable, "rank 2: it is unavailable: the link is down",
               job[0].cluster.send(scalar(1), 2));
  EXPECT_FAILS(Errc::unavailable, "rank 2: it is unavailable", job[1].cluster.receive(0));
  EXPECT_LT(stage.elapsed(), 100ms);
}

TEST(Waiting, ARankPollsTwentyTimesASecond) {
  testkit::Stage stage;
  StagedJob job(stage, 2);
  const Outcome wait = job[0].cluster.async_barrier(stage.capture());
  stage.advance(1s);
  const std::int64_t steps = stage.steps();
  stage.advance(10s);
  EXPECT_NEAR(stage.steps() - steps, 2 * 20 * 10 * 2, 20);  // A timer and a poll each time.
  job[1].cluster.barrier();
  EXPECT_FALSE(error_of(wait));
}

TEST(OneRank, NeedsNoLauncherAndKeepsItsRuntimeIdle) {
  testkit::Stage stage;
  const Cluster cluster(stage.runtime());
  EXPECT_EQ(cluster.size(), 1);
  EXPECT_TRUE(is_same(cluster.all_reduce(tensor({1.5, 2.5}), ReduceOp::mean), tensor({1.5, 2.5})));
  Cluster(stage.runtime()).send(scalar(7), 0);
  EXPECT_EQ(cluster.receive(0).item<int>(), 7);
  stage.advance(1s);
  const std::int64_t steps = stage.steps();
  stage.advance(1h);
  EXPECT_EQ(stage.steps(), steps);
}

TEST(OneRank, IsTheRootOfItsOwnCollectivesAndReceivesWhatItSends) {
  const testkit::Stage stage;
  const Cluster cluster(stage.runtime());
  EXPECT_EQ(cluster.rank(), 0);
  EXPECT_EQ(cluster.broadcast(scalar(3), 0).item<int>(), 3);
  EXPECT_THAT(cluster.gather(scalar(4), 0), ElementsAre(testkit::tensor_eq(scalar(4))));
  const Outcome received = cluster.async_receive(0, stage.capture());
  cluster.send(scalar(5), 0);
  EXPECT_EQ(received.get().item<int>(), 5);
}

TEST(LaunchedRank, RunsNoSessionOutsideAClusterUnlessItIsIndependent) {
  const ScopedEnvironment ranks("OMPI_COMM_WORLD_SIZE", "2");
  const auto run = [](bool independent) {
    const Runtime runtime({.threads = 1, .independent = independent});
    const Value one = Graph().constant(scalar(1));
    return Session(runtime, one.graph()).run({}, one).item<int>();
  };
  EXPECT_FAILS(Errc::invalid_argument, "one of 2 ranks", run(false));
  EXPECT_EQ(run(true), 1);
}

}  // namespace
}  // namespace troupe::test
