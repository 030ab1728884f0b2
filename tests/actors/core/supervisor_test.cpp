#include <boost/asio/co_spawn.hpp>
#include <boost/asio/experimental/awaitable_operators.hpp>

#include "tests/support/actors.hpp"

namespace troupe::test {
namespace {

using testing::ElementsAre;

struct Supervision : OnStage {
  /// A worker that adds "+name" to `history` as it starts, and "-name" as it ends. The first
  /// `failures` times that it runs, it throws after a second. After that it waits to be stopped.
  WorkerBody noted(int failures = 0) {
    return [this, failures](Worker self) -> Task<> {
      history.push_back("+" + self.name());
      const std::shared_ptr<void> at_end(nullptr,
                                         [&](void*) { history.push_back("-" + self.name()); });
      co_await self.async_sleep(self.restarts() < failures ? 1s : std::chrono::nanoseconds::max());
      throw std::range_error("step 17 went wrong");
    };
  }

  /// What happens when the middle one of three workers fails once.
  std::vector<std::string> after_one_failure(Strategy strategy) {
    const Supervisor team(runtime, {.strategy = strategy});
    team.start("a", noted());
    team.start("b", noted(1));
    team.start("c", noted());
    stage.run_until_idle();
    history.clear();
    stage.advance(1min);
    EXPECT_EQ(team.restarts(), 1);
    // Bodies that are started together begin in any order.
    std::sort(std::ranges::find(history, '+', [](auto& line) { return line[0]; }), history.end());
    return history;
  }

  std::vector<std::string> history;
};

STAGE_TEST(Supervision, AWorkerThatFailsAsItIsHaltedIsReported) {
  const Supervisor team(runtime, {.strategy = Strategy::one_for_all});
  team.start("clumsy", [](Worker self) -> Task<> {
    try {
      co_await self.async_sleep(1h);
    } catch (const Error&) {
      if (self.restarts() == 0) throw std::range_error("while stopping");
    }
  });
  team.start("first", noted(1));
  stage.advance(2s);
  ASSERT_THAT(events.lines, ElementsAre("restarted team/first", "restarted team/clumsy"));
  EXPECT_TRUE(is_error(events.errors[1], Errc::failed, "while stopping"));
  EXPECT_EQ(team.restarts(), 1);
}

STAGE_TEST(Supervision, TheStrategySaysWhoRestarts) {
  EXPECT_THAT(after_one_failure(Strategy::one_for_one), ElementsAre("-b", "+b"));
  EXPECT_THAT(after_one_failure(Strategy::rest_for_one), ElementsAre("-b", "-c", "+b", "+c"));
  EXPECT_THAT(after_one_failure(Strategy::one_for_all),
              ElementsAre("-b", "-c", "-a", "+a", "+b", "+c"));
}

STAGE_TEST(Supervision, TheRestartKindSaysWhetherAWorkerRestarts) {
  const auto lives = [&](Restart restart, bool throws) {
    int count = 0;
    const Supervisor team(runtime, {.max_restarts = 1});
    team.start("w",
               [&](Worker /*self*/) -> Task<> {
                 ++count;
                 if (throws) throw std::range_error("broken");
                 co_return;
               },
               {restart});
    const bool join_fails = thrown_by([&] { team.join(); }) != nullptr;
    EXPECT_EQ(join_fails, throws || restart == Restart::permanent);
    return count;
  };
  EXPECT_EQ(lives(Restart::permanent, false), 2);
  EXPECT_EQ(lives(Restart::permanent, true), 2);
  EXPECT_EQ(lives(Restart::transient, false), 1);
  EXPECT_EQ(lives(Restart::transient, true), 2);
  EXPECT_EQ(lives(Restart::temporary, false), 1);
  EXPECT_EQ(lives(Restart::temporary, true), 1);
}

STAGE_TEST(Supervision, TooManyRestartsStopEveryoneAndReportTheOriginalError) {
  const Supervisor team(runtime,
                        {.max_restarts = 3, .backoff = 100ms, .max_backoff = 300ms, .name = "rl"});
  team.start("healthy", noted());
  team.start("broken", noted(100));
  try {
    team.join();
    FAIL();
  } catch (const Error& error) {
    EXPECT_STREQ(error.what(), "failed: worker \"rl/broken\": step 17 went wrong");
    EXPECT_THROW(std::rethrow_exception(error.cause()), std::range_error);
  }
  EXPECT_EQ(team.restarts(), 3);
  EXPECT_EQ(stage.elapsed(), 4s + 100ms + 200ms + 300ms);
  EXPECT_EQ(history.back(), "-healthy");
  EXPECT_FAILS(Errc::closed, "rl/late", team.start("late", noted()));
}

STAGE_TEST(Supervision, RestartsOutsideThePeriodDoNotCount) {
  const Supervisor team(runtime, {.max_restarts = 1, .period = 500ms});
  team.start("w", noted(10));
  stage.advance(1min);
  EXPECT_EQ(team.restarts(), 10);
  EXPECT_EQ(history.back(), "+w");
}

STAGE_TEST(Supervision, StoppingGoesInReverseOrderAndIsNoFailure) {
  const Supervisor team(runtime);
  for (const char* name : {"a", "b", "c"}) team.start(name, noted());
  stage.run_until_idle();
  history.clear();
  EXPECT_FAILS(Errc::already_exists, "team/a", team.start("a", noted()));
  team.request_stop();
  team.join();
  EXPECT_THAT(history, ElementsAre("-c", "-b", "-a"));
}

STAGE_TEST(Supervision, AStopDuringABackoffRestartsNothing) {
  const Supervisor team(runtime, {.backoff = 1s});
  team.start("w", noted(1));
  stage.advance(1500ms);
  team.request_stop();
  team.join();
  stage.advance(1min);
  EXPECT_THAT(history, ElementsAre("+w", "-w"));
}

STAGE_TEST(Supervision, DroppingItStopsItsWorkersAndFreesTheirCaptures) {
  auto capture = std::make_shared<int>();
  const std::weak_ptr<int> watched = capture;
  {
    const Supervisor team(runtime);
    team.start("w", [capture = std::move(capture)](Worker self) -> Task<> {
      co_await self.async_sleep(1h);
    });
    stage.run_until_idle();
    EXPECT_FALSE(watched.expired());
  }
  EXPECT_TRUE(watched.expired());
  EXPECT_EQ(stage.elapsed(), 0s);
}

LONG_STAGE_TEST(Supervision, AWorkerCanRaceAndNestTasksAndBeStoppedAtAnyTurn) {
  using asio::experimental::awaitable_operators::operator||;
  for (int turns = 0; turns < 60; ++turns) {
    const Supervisor team(runtime);
    team.start("w", [](Worker self) -> Task<> {
      const auto first = co_await (self.async_sleep(1h) || self.async_sleep(0s));
      EXPECT_EQ(first.index(), 1);
      const auto own = co_await asio::this_coro::executor;
      co_await asio::co_spawn(own, self.async_sleep(0s), asio::use_awaitable);
    });
    for (int turn = 0; turn < turns; ++turn) stage.step();
    team.request_stop();
    const std::exception_ptr error = thrown_by([&] { team.join(); });
    EXPECT_FALSE(error) << turns << is_error(error, Errc::failed).message();
  }
  EXPECT_EQ(stage.elapsed(), 0s);
}

STAGE_TEST(Supervision, DestroyingTheRuntimeStopsEveryWorker) {
  const Supervisor team(runtime);
  team.start("w", noted());
  stage.run_until_idle();
  stage.stop_runtime();
  EXPECT_THAT(history, ElementsAre("+w", "-w"));
}

}  // namespace
}  // namespace troupe::test
