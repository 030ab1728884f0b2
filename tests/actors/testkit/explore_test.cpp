#include <gtest/gtest-spi.h>

#include <set>

#include "examples/replay.hpp"
#include "tests/support/actors.hpp"
#include "tests/support/process.hpp"

namespace troupe::test {
namespace {

using namespace testkit;

/// The order in which two workers take `turns` each.
std::string turn_order(Stage& stage, int turns) {
  std::string order;
  const Supervisor team(stage.runtime());
  for (const char* name : {"a", "b"}) {
    team.start(name, [&](Worker self) -> Task<> {
      const auto own = co_await asio::this_coro::executor;
      for (int turn = 0; turn < turns; ++turn) {
        if (turn > 0) co_await asio::post(own, asio::use_awaitable);
        order += self.name();
      }
    });
  }
  team.join();
  return order;
}

void expect_a_first(Stage& stage) { EXPECT_EQ(turn_order(stage, 2)[0], 'a'); }

TEST(Searches, EachKindFindsAFailureThatItsScheduleReplays) {
  for (const Search search : {Search::mixed, Search::random, Search::pct, Search::exhaustive}) {
    const Exploration found = explore(100, expect_a_first, {.search = search});
    ASSERT_TRUE(found.failure);
    const Exploration again = explore(100, expect_a_first, {.replay = found.failure->schedule});
    EXPECT_EQ(again.schedules, 1);
    ASSERT_TRUE(again.failure);
    EXPECT_EQ(again.failure->message, found.failure->message);
    EXPECT_EQ(again.failure->digest, found.failure->digest);
  }
}

TEST(Searches, AFailureGivesTheAssertionTheStepsBeforeItAndTheVariable) {
  const Failure failure = explore(100, expect_a_first).failure.value();
  EXPECT_THAT(failure.message,
              testing::ContainsRegex("explore_test.cpp:[0-9]+: Expected equality"));
  EXPECT_THAT(failure.message, testing::ContainsRegex("0 s  team +-> team/b +Begin"));
  EXPECT_NONFATAL_FAILURE(for_each_schedule(100, expect_a_first),
                          "To replay it: TROUPE_REPLAY=" + failure.schedule);

  const ScopedEnvironment replay("TROUPE_REPLAY", failure.schedule);
  EXPECT_NONFATAL_FAILURE(for_each_schedule(100, expect_a_first),
                          "Schedule 1 failed.\n" + failure.message);
}

TEST(Searches, TheEnvironmentCanAskForMoreSchedules) {
  const ScopedEnvironment more("TROUPE_SCHEDULES", "7");
  EXPECT_EQ(for_each_schedule(2, [](Stage&) {}).schedules, 7);
  EXPECT_EQ(explore(2, [](Stage&) {}).schedules, 2);
  const ScopedEnvironment nonsense("TROUPE_SCHEDULES", "7x");
  EXPECT_FAILS(Errc::invalid_argument, "\"7x\"", for_each_schedule(2, [](Stage&) {}));
}

TEST(Searches, BadSettingsAreRefused) {
  const auto nothing = [](Stage&) {};
  for (const char* text : {"7", "random", "random:", "random:1:2", "random:-1", "pct:1:0:5",
                           "pct:1:999999:5", "listed:1", "random:1x2"})
    EXPECT_FAILS(Errc::invalid_argument, "is not a schedule",
                 explore(1, nothing, {.replay = text}));
  EXPECT_FAILS(Errc::invalid_argument, "at least 1 schedule", explore(0, nothing));
  EXPECT_FAILS(Errc::invalid_argument, "no pool",
               explore(1, nothing, {.stage = {.runtime = {.pool = ThreadPool(1)}}}));
}

TEST(Searches, AnExceptionIsAFailure) {
  EXPECT_THAT(failure_of([](Stage&) { throw std::range_error("no such row"); }),
              testing::HasSubstr("no such row"));
}

TEST(Searches, ASkipIsPassedOn) {
  testing::TestPartResultArray results;
  {
    const testing::ScopedFakeTestPartResultReporter reporter(&results);
    for_each_schedule(5, [](Stage&) { GTEST_SKIP() << "no device"; });
  }
  ASSERT_EQ(results.size(), 1);
  EXPECT_TRUE(results.GetTestPartResult(0).skipped());
}

TEST(Searches, AFailureThatDoesNotRepeatIsReportedAsSuch) {
  int calls = 0;
  EXPECT_NONFATAL_FAILURE(for_each_schedule(5, [&](Stage&) { EXPECT_NE(++calls, 3); }),
                          "A replay took another course");
}

TEST(Searches, AnExhaustiveOneRunsEachScheduleOnce) {
  std::multiset<int> numbers;
  const auto three_choices = [&](Stage& stage) {
    const int first = stage.choose(2);
    const int second = stage.choose(3);
    numbers.insert((100 * first) + (10 * second) + stage.choose(first == 0 ? 1 : 2));
  };
  const Exploration all = explore(9, three_choices, {.search = Search::exhaustive});
  EXPECT_TRUE(all.exhausted);
  EXPECT_THAT(numbers, testing::ElementsAre(0, 10, 20, 100, 101, 110, 111, 120, 121));
  EXPECT_FALSE(explore(8, three_choices, {.search = Search::exhaustive}).exhausted);

  numbers.clear();
  EXPECT_TRUE(
      explore(9, three_choices, {.search = Search::exhaustive, .max_deviations = 1}).exhausted);
  EXPECT_THAT(numbers, testing::ElementsAre(0, 10, 20, 100));
}

TEST(Searches, AnExhaustiveOneReachesEveryOrderOfTwoWorkers) {
  std::set<std::string> orders;
  std::set<std::uint64_t> digests;
  const auto body = [&](Stage& stage) {
    orders.insert(turn_order(stage, 2));
    stage.stop_runtime();
    digests.insert(stage.digest());
  };
  const Exploration all =
      explore(100'000, body, {.search = Search::exhaustive, .max_deviations = 4});
  EXPECT_TRUE(all.exhausted);
  EXPECT_THAT(orders, testing::ElementsAre("aabb", "abab", "abba", "baab", "baba", "bbaa"));
  EXPECT_EQ(digests.size(), all.schedules);
}

TEST(Searches, PrioritiesFindWhatNeedsOneWorkerToFallFarBehind) {
  const auto body = [](Stage& stage) {
    EXPECT_FALSE(turn_order(stage, 30).starts_with(std::string(30, 'b')));
  };
  EXPECT_TRUE(explore(20, body, {.search = Search::pct}).failure);
  EXPECT_FALSE(explore(200, body, {.search = Search::random}).failure);
}

TEST(Searches, LoweredPrioritiesFindWhatNeedsAWorkerToFallBehindAndCatchUp) {
  const auto body = [](Stage& stage) {
    EXPECT_THAT(turn_order(stage, 20), testing::Not(testing::MatchesRegex("a{15,19}b{20}a+")));
  };
  EXPECT_FALSE(explore(300, body, {.search = Search::pct, .depth = 1}).failure);
  EXPECT_TRUE(explore(300, body, {.search = Search::pct, .depth = 2}).failure);
}

TEST(Searches, AWorkerThatPollsStarvesNobody) {
  for_each_schedule(50,
                    [](Stage& stage) {
                      bool is_set = false;
                      const Supervisor team(stage.runtime());
                      team.start("poller", [&](Worker self) -> Task<> {
                        while (!is_set) co_await self.async_sleep(0s);
                      });
                      team.start("setter", [&](Worker /*self*/) -> Task<> {
                        is_set = true;
                        co_return;
                      });
                      team.join();
                      EXPECT_LT(stage.steps(), 2000);
                    },
                    {.search = Search::pct});
}

TEST(Determinism, OneSeedGivesOneTraceAndOneSetOfWeightsInEveryProcess) {
  const auto digest = [](int seed) {
    const Exit exit = Child({TROUPE_REPLAY_EXAMPLE, std::to_string(seed)}).finish();
    EXPECT_EQ(exit.status, 0) << exit.err;
    return exit.out.substr(exit.out.rfind('\n', exit.out.size() - 2) + 1);
  };
  const ReplayedTraining first = train_on_a_stage(5);
  const ReplayedTraining second = train_on_a_stage(5);
  EXPECT_GT(first.restarts, 0);
  EXPECT_EQ(first.trace, second.trace);
  EXPECT_TRUE(is_same(first.weights, second.weights));
  EXPECT_EQ(digest(5), first.digest() + '\n');

  const ReplayedTraining other = train_on_a_stage(6);
  EXPECT_NE(other.trace, first.trace);
  EXPECT_FALSE(is_same(other.weights, first.weights));
  EXPECT_NE(digest(6), digest(5));
}

}  // namespace
}  // namespace troupe::test
