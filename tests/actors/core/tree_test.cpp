#include <boost/asio/as_tuple.hpp>

#include "tests/support/actors.hpp"
#include "tests/support/events.hpp"
#include "tests/support/files.hpp"

namespace troupe::test {
namespace {

using testing::ElementsAre;

using ThreeLevels = testing::TestWithParam<std::tuple<Strategy, Restart>>;

/// Three levels, all with one strategy: top has a, mid and z; mid has b, low and y; and low has c,
/// x and d. The worker x ends once, after a second.
struct Levels : OnStage {
  enum class Subject : std::uint8_t { x, low, mid };

  /// The `subject` has the restart kind under test. Supervisors below it give up at once.
  void run_tree(Subject subject, bool throws) {
    const auto kind_of = [&](Subject one) { return one == subject ? kind : Restart::transient; };
    top.start("a", worker());
    const Supervisor mid = top.start_supervisor(
        {.strategy = strategy, .max_restarts = subject < Subject::mid ? 1 : 0, .name = "mid"},
        kind_of(Subject::mid));
    mid.start("b", worker());
    const Supervisor low = mid.start_supervisor(
        {.strategy = strategy, .max_restarts = subject < Subject::low ? 1 : 0, .name = "low"},
        kind_of(Subject::low));
    low.start("c", worker());
    low.start("x", worker(1s, throws), {.restart = kind_of(Subject::x)});
    low.start("d", worker());
    mid.start("y", worker());
    top.start("z", worker());
    stage.run_until_idle();
    started.clear();
    stage.advance(1min);
  }

  /// Checks which workers ended and started again. Those in `below` always end. If there is a
  /// restart, the strategy says whether the `later` and the `earlier` sibling end too.
  void expect_restart(bool restarts, std::string below, char later, char earlier) {
    if (restarts && strategy != Strategy::one_for_one) below += later;
    if (restarts && strategy == Strategy::one_for_all) below += earlier;
    EXPECT_EQ(ended, below);
    EXPECT_THAT(started, testing::UnorderedElementsAreArray(restarts ? below : ""));

    std::string stop_order = "zydxcba";
    if (!restarts)
      std::erase_if(stop_order, [&](char one) { return below.find(one) != below.npos; });
    ended.clear();
    failure = thrown_by([&] { top.stop(); });
    EXPECT_EQ(ended, stop_order);
  }

  void expect_failure_of_x(bool expected) const {
    if (!expected) {
      EXPECT_FALSE(failure);
      return;
    }
    EXPECT_TRUE(is_error(failure, Errc::not_found, "worker \"top/mid/low/x\": rows.idx"));
  }

  ThreeLevels::ParamType setting;
  Strategy strategy = std::get<Strategy>(setting);
  Restart kind = std::get<Restart>(setting);
  std::string started;
  std::string ended;
  std::exception_ptr failure;
  Supervisor top{runtime, {.strategy = strategy, .name = "top"}};

  WorkerBody worker(std::chrono::nanoseconds first_life = 1000h, bool throws = false) {
    return [=, this](Worker self) -> Task<> {
      started += self.name();
      const std::shared_ptr<void> at_end(nullptr, [&](void*) { ended += self.name(); });
      const std::chrono::nanoseconds life = self.restarts() == 0 ? first_life : 1000h;
      co_await self.async_sleep(life);
      if (throws) throw Error(Errc::not_found, "rows.idx");
    };
  }
};

STAGE_TEST_P(ThreeLevels, Levels, AWorkerReturns) {
  run_tree(Subject::x, false);
  expect_restart(kind == Restart::permanent, "x", 'd', 'c');
  expect_failure_of_x(false);
}

STAGE_TEST_P(ThreeLevels, Levels, AWorkerThrows) {
  run_tree(Subject::x, true);
  const bool restarts = kind != Restart::temporary;
  EXPECT_THAT(events.lines,
              ElementsAre(restarts ? "restarted top/mid/low/x" : "failed top/mid/low/x"));
  expect_restart(restarts, "x", 'd', 'c');
  expect_failure_of_x(!restarts);
}

STAGE_TEST_P(ThreeLevels, Levels, ASupervisorGivesUp) {
  run_tree(Subject::low, true);
  EXPECT_EQ(events.lines.at(0), "escalated top/mid/low");
  expect_restart(kind != Restart::temporary, "xdc", 'y', 'b');
  expect_failure_of_x(kind == Restart::temporary);
}

STAGE_TEST_P(ThreeLevels, Levels, TwoSupervisorsGiveUp) {
  run_tree(Subject::mid, true);
  EXPECT_EQ(events.lines.at(1), "escalated top/mid");
  EXPECT_TRUE(is_error(events.errors.back(), Errc::not_found, "worker \"top/mid/low/x\""));
  expect_restart(kind != Restart::temporary, "xdcyb", 'z', 'a');
  expect_failure_of_x(kind == Restart::temporary);
}

std::string name_of(const testing::TestParamInfo<ThreeLevels::ParamType>& test) {
  constexpr std::array strategies{"one_for_one_", "one_for_all_", "rest_for_one_"};
  constexpr std::array kinds{"permanent", "transient", "temporary"};
  return std::string(strategies.at(static_cast<int>(std::get<Strategy>(test.param)))) +
         kinds.at(static_cast<int>(std::get<Restart>(test.param)));
}

INSTANTIATE_TEST_SUITE_P(
    Every, ThreeLevels,
    testing::Combine(testing::Values(Strategy::one_for_one, Strategy::one_for_all,
                                     Strategy::rest_for_one),
                     testing::Values(Restart::permanent, Restart::transient, Restart::temporary)),
    name_of);

Task<> wait_for_ever(Worker self) { co_await self.async_sleep(std::chrono::nanoseconds::max()); }

/// Ignores a stop, and sleeps on.
Task<> ignore_stops(Worker self) {
  co_await asio::this_coro::reset_cancellation_state(asio::disable_cancellation());
  co_await self.async_sleep(1h);
}

struct Trees : OnStage {
  Scratch scratch;
  Supervisor top{runtime, {.name = "top"}};
};

STAGE_TEST(Trees, ChildrenComeAndGoWhileTheOthersRun) {
  top.start("stays", wait_for_ever);
  top.start("goes", wait_for_ever, {.restart = Restart::permanent});
  top.start_supervisor({.name = "branch"}).start("leaf", wait_for_ever);
  const Queue queue(top);
  for (const std::string name : {"goes", "branch", "queue"}) {
    EXPECT_NE(runtime.snapshot().find("top/" + name), nullptr);
    top.remove(name);
    stage.advance(1min);
    EXPECT_EQ(runtime.snapshot().find("top/" + name), nullptr);
    EXPECT_FAILS(Errc::not_found, name, top.remove(name));
    EXPECT_FAILS(Errc::not_found, name, top.async_remove(name, stage.capture()).get());
  }
  EXPECT_FAILS(Errc::cancelled, "", queue.pop());
  top.start("goes", wait_for_ever);
  stage.run_until_idle();
  EXPECT_EQ(runtime.snapshot().find("top")->children.size(), 2);
  EXPECT_EQ(runtime.snapshot().find("top/stays")->restarts, 0);
  EXPECT_THAT(events.lines, ElementsAre());
}

STAGE_TEST(Trees, StoppingASubtreeFlushesItsSinksLastAndLeavesItsSiblings) {
  const Supervisor branch = top.start_supervisor({.name = "branch"});
  const Value one = Graph().constant(scalar(1.F));
  branch.start("first", wait_for_ever);
  // The writer and the session start after this worker, and must still outlast it.
  std::optional<SummaryWriter> logs;
  std::optional<Session> session;
  branch.start("last-words", [&](Worker self) -> Task<> {
    co_await asio::this_coro::throw_if_cancelled(false);
    co_await self.async_sleep(1h, asio::as_tuple(asio::use_awaitable));
    const Tensor result = co_await session->async_run(Feeds(), one);
    co_await logs->async_scalar("goodbye", result.item<float>(), 5);
  });
  logs.emplace(branch, scratch.path());
  session.emplace(branch, one.graph());
  top.start("sibling", wait_for_ever);
  const Queue sibling_queue(top);
  stage.run_until_idle();

  branch.stop();
  EXPECT_EQ(read_series(scratch.path(), "goodbye"), (Series{{5, 1}}));
  EXPECT_FAILS(Errc::cancelled, "", session->run({}, one));
  EXPECT_FAILS(Errc::cancelled, "", logs->scalar("late", 1, 1));
  EXPECT_EQ(runtime.snapshot().find("top/sibling")->state, ActorState::waiting);
  EXPECT_NO_THROW(sibling_queue.push({}));
}

STAGE_TEST(Trees, AQueueKeepsItsRecordsThroughItsSupervisorsRestart) {
  const Supervisor branch = top.start_supervisor({.max_restarts = 0, .name = "branch"});
  const Queue queue(branch);
  branch.start("w", [&](Worker self) -> Task<> {
    co_await queue.async_push(Record(1, scalar(self.restarts())));
    if (self.restarts() == 0) throw std::range_error("once");
  });
  top.join();
  EXPECT_EQ(stack_records(queue.pop_many(2))[0].values<std::int64_t>()[1], 1);
  EXPECT_THAT(events.lines, ElementsAre("escalated top/branch", "restarted top/branch"));
}

STAGE_TEST(Trees, AWorkerThatWillNotStopIsNamedAtItsDeadline) {
  const Supervisor team(runtime, {.stop_deadline = 2s});
  team.start("stubborn", ignore_stops);
  stage.run_until_idle();
  EXPECT_FAILS(Errc::deadline_exceeded,
               "worker \"team/stubborn\": it is waiting for sleep on \"clock\", 2 s after",
               team.stop());
  EXPECT_EQ(stage.elapsed(), 2s);
  stage.run_until_idle();
  EXPECT_THAT(events.lines, ElementsAre("overdue team/stubborn"));
}

STAGE_TEST(Trees, AnOverdueSiblingDelaysARestartOnlyByTheDeadline) {
  const Supervisor team(runtime, {.strategy = Strategy::one_for_all, .stop_deadline = 2s});
  team.start("stubborn", ignore_stops);
  team.start("crashes", [](Worker self) -> Task<> {
    co_await self.async_sleep(1s);
    if (self.restarts() == 0) throw std::range_error("once");
  });
  stage.advance(3s);
  EXPECT_EQ(runtime.snapshot().find("team/stubborn")->restarts, 1);
  EXPECT_THAT(events.lines, ElementsAre("restarted team/crashes", "overdue team/stubborn"));
}

STAGE_TEST(Trees, AnOverdueWorkersLocalsAreDestroyedBeforeItRestarts) {
  const Supervisor team(runtime, {.strategy = Strategy::one_for_all, .stop_deadline = 2s});
  const Queue slow(runtime, {.name = "slow"});
  const auto lives = std::make_shared<int>();
  std::vector<std::int64_t> counts;
  team.start("waits", [&](Worker /*self*/) -> Task<> {
    const std::shared_ptr<int> local(lives, nullptr);
    counts.push_back(lives.use_count());
    co_await slow.async_pop();
  });
  team.start("crashes", [](Worker self) -> Task<> {
    co_await self.async_sleep(1s);
    if (self.restarts() == 0) throw std::range_error("once");
  });
  stage.faults().delay("slow", 10s);
  stage.advance(1min);
  EXPECT_THAT(counts, ElementsAre(2, 2));
  stage.stop_runtime();
}

LONG_STAGE_TEST(Trees, HaveALimitToTheirDepth) {
  const auto deepen_for_ever = [&] {
    for (Supervisor last = top;;) last = last.start_supervisor({});
  };
  EXPECT_FAILS(Errc::invalid_argument, "256 deep", deepen_for_ever());
  EXPECT_NO_THROW(top.stop());
}

STAGE_TEST(Trees, AHandlerHearsOnlyItsOwnSubtreeAndMayThrow) {
  std::vector<std::string> heard;
  const Supervisor branch = top.start_supervisor({.name = "branch", .on_event = [&](auto& event) {
                                                    heard.push_back(event.path);
                                                    throw std::range_error("a careless handler");
                                                  }});
  const auto fail_once = [](Worker self) -> Task<> {
    if (self.restarts() == 0) throw std::range_error("once");
    co_return;
  };
  top.start("outside", fail_once);
  branch.start("inside", fail_once);
  top.join();
  EXPECT_THAT(heard, ElementsAre("top/branch/inside"));
  EXPECT_THAT(events.lines, testing::UnorderedElementsAre("restarted top/outside",
                                                          "restarted top/branch/inside"));
}

}  // namespace
}  // namespace troupe::test
