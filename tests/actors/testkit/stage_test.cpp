#include <gtest/gtest-spi.h>

#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/steady_timer.hpp>
#include <set>
#include <thread>

#include "tests/support/actors.hpp"
#include "tests/support/process.hpp"

namespace troupe::test {
namespace {

using namespace testkit;
using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

TEST(Stage, RunsNothingUntilAskedAndThenOneMessageAStep) {
  const std::size_t threads = live_threads().size();
  Stage stage;
  const Queue queue(stage.runtime());
  const Outcome pushed = queue.async_push({scalar(1.0)}, stage.capture());
  queue.async_push({scalar(2.0)}, stage.capture());
  const auto bytes = [&] { return stage.runtime().snapshot().bytes; };
  EXPECT_EQ(bytes(), 0);
  EXPECT_TRUE(stage.step());
  EXPECT_EQ(bytes(), 8);
  EXPECT_FALSE(pushed.is_done());
  stage.run_until_idle();
  EXPECT_TRUE(pushed.succeeded());
  EXPECT_FALSE(stage.step());
  EXPECT_EQ(stage.steps(), 4);
  EXPECT_EQ(live_threads().size(), threads);
}

TEST(Stage, KeepsAHistoryAndADigestOfItsSteps) {
  const auto after_a_push_to = [](const char* name) {
    const Stage stage;
    Queue(stage.runtime(), {.name = name}).push({});
    return std::pair(stage.history(), stage.digest());
  };
  EXPECT_THAT(after_a_push_to("rows").first, testing::ContainsRegex("-> rows +Push"));
  EXPECT_EQ(after_a_push_to("rows").second, after_a_push_to("rows").second);
  EXPECT_NE(after_a_push_to("rows").second, after_a_push_to("other").second);
}

TEST(Stage, AnHourOfBackOffPassesInVirtualTime) {
  Stage stage;
  const auto start = stage.runtime().now();
  const Supervisor team(stage.runtime(),
                        {.max_restarts = 60, .period = 2h, .backoff = 1min, .max_backoff = 1min});
  team.start("w", [&](Worker self) -> Task<> {
    EXPECT_EQ(self.now() - start, self.restarts() * 1min);
    throw std::range_error("again");
    co_return;
  });
  EXPECT_FAILS(Errc::failed, "again", team.join());
  EXPECT_EQ(stage.elapsed(), 1h);
}

TEST(Stage, RunsUntilAConditionOrATimeout) {
  Stage stage;
  const Outcome hour = stage.runtime().async_sleep(1h, stage.capture());
  const Outcome day = stage.runtime().async_sleep(24h, stage.capture());
  EXPECT_FALSE(stage.run_until([&] { return hour.is_done(); }, 1h - 1ns));
  EXPECT_TRUE(stage.run_until([&] { return hour.is_done(); }, 1ns));
  stage.run_until([&] { return day.is_done(); });
  EXPECT_EQ(hour.completed_at(), 1h);
  EXPECT_EQ(stage.elapsed(), 24h);
  EXPECT_FAILS(Errc::invalid_argument, "go back", stage.advance(-1s));
}

TEST(Stage, StepsCanTakeTimeSoThatABusyWorkerMeetsItsDeadline) {
  Stage stage({.step_time = 1ms});
  const Queue queue(stage.runtime());
  const Supervisor team(stage.runtime());
  team.start("busy", [&](Worker /*self*/) -> Task<> {
    while (true) co_await queue.async_push_many(std::vector<Record>());
  });
  stage.advance(1s);
  EXPECT_NEAR(static_cast<double>(stage.steps()), 1000, 1);
}

TEST(Stage, CheapOpsOfOverlappingRunsInterleave) {
  std::set<std::string> orders;
  const Exploration all = for_each_schedule(
      100'000,
      [&](Stage& stage) {
        std::string order;
        const auto chain = [&](const Value& x, char first) {
          const auto noted = [&](char letter) {
            return Kernel{.compute = [&order, letter](auto&) { order += letter; }, .cost = 1};
          };
          return probe(probe(x, noted(first)), noted(static_cast<char>(first + 1)));
        };
        const Value x = Graph().input("x", f32, {});
        const Session session(stage.runtime(), x.graph());
        session.async_run({{x, scalar(1.F)}}, chain(x, 'a'), stage.capture());
        session.async_run({{x, scalar(1.F)}}, chain(x, 'x'), stage.capture());
        stage.run_until_idle();
        orders.insert(order);
      },
      {.search = Search::exhaustive});
  EXPECT_TRUE(all.exhausted);
  EXPECT_THAT(orders, testing::ElementsAre("abxy", "axby", "axyb", "xaby", "xayb", "xyab"));
}

TEST(Stage, TheSeedSaysWhenAFileIsWritten) {
  std::set<bool> was_written;
  for_each_schedule(30, [&](Stage& stage) {
    const CheckpointDirectory directory(stage.runtime(), "saved");
    const Outcome saved = directory.async_save({}, stage.capture());
    stage.runtime().sleep(0s);
    was_written.insert(!stage.disk().list("saved").empty());
    saved.get();
  });
  EXPECT_THAT(was_written, testing::ElementsAre(false, true));
  EXPECT_FALSE(std::filesystem::exists("saved"));
}

TEST(Stage, CannotBeRunFromItsOwnActors) {
  Stage stage;
  const Supervisor team(stage.runtime(), {.max_restarts = 0});
  team.start("w", [&](Worker /*self*/) -> Task<> {
    stage.run_until_idle();
    co_return;
  });
  EXPECT_FAILS(Errc::would_deadlock, "its own actors", team.join());
}

TEST(StuckStage, ADeadlockSaysWhoWaitsForWhomAndEndsTheTest) {
  bool went_on = false;
  const std::string report = failure_of([&](Stage& stage) {
    const Queue left(stage.runtime(), {.name = "left"});
    const Queue right(stage.runtime(), {.name = "right"});
    const Supervisor team(stage.runtime());
    const auto echo_twice = [](Queue in, Queue out) {
      return [=](Worker /*self*/) -> Task<> {
        co_await out.async_push(Record());
        co_await in.async_pop_many(2);
      };
    };
    team.start("a", echo_twice(left, right));
    team.start("b", echo_twice(right, left));
    team.join();
    went_on = true;
  });
  EXPECT_THAT(
      report,
      AllOf(
          testing::StartsWith("Deadlock"), HasSubstr("(test) waits for join on \"team\""),
          HasSubstr(
              R"("team/a" waits for pop on "left", which waits for records. It has been used by "team/b" (push))"),
          HasSubstr(
              R"("team/b" waits for pop on "right", which waits for records. It has been used by "team/a" (push))"),
          Not(HasSubstr("Leaked"))));
  EXPECT_FALSE(went_on);
}

TEST(StuckStage, OutsideASearchItFailsTheTestWithItsSeed) {
  const auto pop_nothing = [] {
    Stage stage({.seed = 41});
    const Queue queue(stage.runtime());
    EXPECT_FAILS(Errc::would_deadlock, "Deadlock", queue.pop());
  };
  EXPECT_NONFATAL_FAILURE(pop_nothing(), "(test) -> queue  Pop\nThe stage's seed is 41");
}

TEST(StuckStage, ARealTimerOrSocketIsNoDeadlock) {
  const std::vector<WorkerBody> bodies{
      [](Worker /*self*/) -> Task<> {
        asio::steady_timer timer(co_await asio::this_coro::executor, 1h);
        co_await timer.async_wait(asio::use_awaitable);
      },
      [](Worker /*self*/) -> Task<> {
        const asio::ip::tcp::endpoint loopback(asio::ip::address_v4::loopback(), 0);
        asio::ip::tcp::acceptor acceptor(co_await asio::this_coro::executor, loopback);
        co_await acceptor.async_accept(asio::use_awaitable);
      }};
  for (const WorkerBody& body : bodies) {
    const auto start_and = [&](bool joins) {
      return failure_of([&](Stage& stage) {
        const Supervisor team(stage.runtime());
        team.start("w", body);
        stage.run_until_idle();
        joins ? team.join() : team.stop();
      });
    };
    EXPECT_THAT(start_and(true),
                AllOf(HasSubstr("a real socket, a real timer"), Not(HasSubstr("Deadlock")),
                      HasSubstr("\"team/w\" waits for something outside")));
    EXPECT_EQ(start_and(false), "it passed");
  }
}

TEST(StuckStage, AnOpThatAnotherThreadMustAnswerIsNoDeadlock) {
  const auto run = [](bool is_answered) {
    return failure_of([=](Stage& stage) {
      std::optional<AsyncResult> kept;
      const Value slow =
          probe(Graph().constant(scalar(1.F)), {.start = [&](auto, AsyncResult result) {
                  kept = result;
                  if (is_answered) std::thread([&] { result.set_value(scalar(2.F)); }).join();
                }});
      Session(stage.runtime(), slow.graph()).run({}, slow);
    });
  };
  EXPECT_THAT(run(false), AllOf(HasSubstr("Waiting outside"),
                                HasSubstr("\"session\" waits for an asynchronous op")));
  EXPECT_THAT(run(true), HasSubstr("Another thread has used the stage"));
}

TEST(StuckStage, AWorkerThatNeverRestsOrStopsIsALivelock) {
  const auto body = [](Stage& stage) {
    const Supervisor team(stage.runtime(), {.stop_deadline = 100ms});
    team.start("poller", [](Worker self) -> Task<> {
      co_await asio::this_coro::reset_cancellation_state(asio::disable_cancellation());
      while (true) co_await self.async_sleep(0s);
    });
    team.join();
  };
  EXPECT_THAT(failure_of(body, {.max_steps = 1000}),
              AllOf(HasSubstr("Livelock: 1000 steps"), HasSubstr("team/poller")));
}

TEST(Leaks, ActorsTensorsAndRequestsAreNamed) {
  std::optional<Queue> queue;
  Tensor result;
  const std::string report = failure_of([&](Stage& stage) {
    queue.emplace(stage.runtime(), QueueOptions{.name = "kept"});
    queue->async_pop(stage.capture());
    const Value x = Graph().input("x", f32, {2});
    result = Session(stage.runtime(), x.graph()).run({{x, tensor({1.F, 2.F})}}, exp(x));
  });
  EXPECT_THAT(
      report,
      AllOf(HasSubstr("  queue \"kept\"\n"), HasSubstr("unanswered pop on \"kept\", from (test)"),
            testing::ContainsRegex(
                "tensor f32.2. from exp.* .stage_test.cpp:[0-9]+., in \"session\"")));
  EXPECT_FAILS(Errc::cancelled, "", queue->pop());
}

TEST(Leaks, AWorkerThatHoldsItsOwnSupervisorIsNamed) {
  const auto body = [](Stage& stage) {
    const Supervisor team(stage.runtime());
    team.start("selfish", [team](Worker self) -> Task<> { co_await self.async_sleep(1h); });
  };
  EXPECT_THAT(failure_of(body), HasSubstr("worker \"team/selfish\""));
  EXPECT_EQ(failure_of(body, {.check_leaks = false}), "it passed");
}

TEST(Leaks, AHandleToAnActorThatHasStoppedIsNamed) {
  std::optional<SummaryWriter> logs;
  EXPECT_THAT(failure_of([&](Stage& stage) {
                const Supervisor team(stage.runtime());
                logs.emplace(team, "logs");
              }),
              HasSubstr("writer \"team/writer\""));
}

}  // namespace
}  // namespace troupe::test
