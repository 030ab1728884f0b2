#include <boost/asio/experimental/awaitable_operators.hpp>
#include <set>

#include "tests/support/actors.hpp"
#include "tests/support/files.hpp"

namespace troupe::test {
namespace {

using namespace testkit;
using testing::ElementsAre;
using testing::HasSubstr;

TEST(Crashes, StrikeAtTheNthMessageAndTheNextAwaitHasNoEffect) {
  for (int message = 1; message <= 4; ++message) {
    for_each_schedule(10, [=](Stage& stage) {
      std::string log;
      const Queue queue(stage.runtime());
      const Supervisor team(stage.runtime());
      const Fault crash = stage.faults().crash("team/w", nth(message));
      team.start("w", [&](Worker self) -> Task<> {
        log += "(";
        const std::shared_ptr<void> at_end(nullptr, [&](void*) { log += ")"; });
        for (int i = 0; i < 3 && self.restarts() == 0; ++i) {
          try {
            co_await queue.async_push(Record());
            log += "p";
          } catch (...) {
            log += "caught";
          }
        }
      });
      team.join();
      EXPECT_EQ(log, "(" + std::string(message - 1, 'p') + ")()");
      queue.push({});
      queue.close();
      EXPECT_EQ(queue.pop_up_to(9).size(), message);
      EXPECT_EQ(crash.hits(), 1);
    });
  }
}

TEST(Crashes, EndEveryTaskOfTheWorkerAndReachItsSupervisor) {
  using asio::experimental::awaitable_operators::operator||;
  for_each_schedule(100, [](Stage& stage) {
    const Queue queue(stage.runtime());
    const Supervisor team(stage.runtime(), {.max_restarts = 0});
    stage.faults().crash("team/w", nth(1 + stage.choose(12)));
    team.start("w", [&](Worker self) -> Task<> {
      while (true) co_await (queue.async_pop() || self.async_sleep(1s));
    });
    EXPECT_FAILS(Errc::failed, "worker \"team/w\": an injected crash", team.join());
  });
}

TEST(Faults, ByChanceStrikeAtAboutThatRate) {
  Stage stage;
  const Queue queue(stage.runtime());
  const Fault delay = stage.faults().delay("queue", 1s, by_chance(0.25));
  for (int i = 0; i < 1000; ++i) queue.push_many({});
  EXPECT_NEAR(static_cast<double>(delay.hits()), 250, 50);
  EXPECT_EQ(stage.elapsed(), delay.hits() * 1s);
}

TEST(Faults, ThatHaveNoOccasionFailTheTest) {
  const auto misspelt = [](Stage& stage) { stage.faults().crash("taem/*"); };
  EXPECT_THAT(failure_of(misspelt), HasSubstr("crash(\"taem/*\") never had an occasion"));
  Stage stage({.real_files = true});
  EXPECT_FAILS(Errc::invalid_argument, "count from 1", stage.faults().crash("*", nth(0)));
  EXPECT_FAILS(Errc::invalid_argument, "from 0 to 1", stage.faults().crash("*", by_chance(5)));
  EXPECT_FAILS(Errc::invalid_argument, "real_files", stage.faults().fill_disk());
}

struct Greeting {
  Answer<int> answer;
};

Task<> greet(Worker /*self*/, Inbox<Greeting> inbox) {
  while (true) {
    const Greeting greeting = co_await inbox.async_receive();
    greeting.answer.set_value(1);
  }
}

TEST(Stalls, HoldUpOneWorkerButNotItsCallersDeadlinesUntilLifted) {
  for_each_schedule(20, [](Stage& stage) {
    const Supervisor team(stage.runtime());
    const Fault stall = stage.faults().stall("team/slow*");
    const auto slow = team.start<Greeting>("slow", greet);
    EXPECT_EQ(team.start<Greeting>("quick", greet).ask(Greeting{}, 1s), 1);
    EXPECT_FAILS(Errc::deadline_exceeded, "team/slow", slow.ask(Greeting{}, 1s));
    stall.lift();
    EXPECT_EQ(slow.ask(Greeting{}, 1s), 1);
  });
}

TEST(Stalls, AreNamedAtTheStopDeadlineAndEndForADestructor) {
  for_each_schedule(20, [](Stage& stage) {
    const Supervisor team(stage.runtime(), {.stop_deadline = 2s});
    team.start<Greeting>("w", greet).ask(Greeting{}, 1s);
    stage.faults().stall("team/w");
    EXPECT_FAILS(Errc::deadline_exceeded, "worker \"team/w\"", team.stop());
    EXPECT_EQ(stage.elapsed(), 2s);
  });
}

TEST(Stalls, ThatTheTestWaitsForAreNoDeadlock) {
  EXPECT_THAT(failure_of([](Stage& stage) {
                stage.faults().stall("queue");
                Queue(stage.runtime()).push({});
              }),
              testing::AllOf(testing::StartsWith("Stalled"), HasSubstr("\"queue\" is stalled")));
}

TEST(FailingOps, AreChosenByNameOrKindInSessionsAndOnArrays) {
  Stage stage;
  const Graph graph;
  const Value x = graph.scope("net").input("x", f32, {});
  const Value y = sin(exp(x));
  const Session session(stage.runtime(), graph);
  const auto run = [&] { return session.run({{x, scalar(0.F)}}, y); };
  stage.faults().fail_op("net/sin*", nth(2));
  run();
  EXPECT_THAT(run, fails_with(Errc::failed, "sin \"net/sin_3\" (faults_test.cpp"));
  run();
  stage.faults().fail_op("exp");
  EXPECT_THAT(run, fails_with(Errc::failed, "exp"));
  EXPECT_FAILS(Errc::failed, "injected",
               Array(exp(stage.runtime().memory().array(scalar(0.F)))).read());
}

TEST(FailingAllocations, AreChosenByScope) {
  Stage stage;
  const MemoryScope tight = stage.runtime().memory().nest({.name = "tight"});
  stage.faults().fail_allocation("cpu/tight", nth(2));
  const Array first = tight.array(scalar(1.F));
  EXPECT_NO_THROW(stage.runtime().memory().array(scalar(1.F)));
  EXPECT_FAILS(Errc::out_of_memory, "refused f32[] in \"cpu/tight\"", Array(-first).read());
  EXPECT_THAT(Array(-first).read(), tensor_eq(scalar(-1.F)));
}

TEST(DiskFaults, ShortWritesLoseNothing) {
  Stage stage;
  const Fault fault = stage.faults().short_write();
  const CheckpointDirectory directory(stage.runtime(), "saved");
  directory.save({3, {{"w", tensor({1, 2, 3})}}});
  EXPECT_GT(fault.hits(), 3);
  EXPECT_THAT(directory.load_latest().checkpoint->tensors, tensors_eq({{"w", tensor({1, 2, 3})}}));
}

TEST(DiskFaults, AFullDiskTearsARecordAndRefusesWritesUntilLifted) {
  std::set<std::size_t> torn;
  for_each_schedule(200, [&](Stage& stage) {
    const SummaryWriter logs(stage.runtime(), "logs");
    const auto log = [&](int step) {
      logs.scalar("n", step, step);
      logs.flush();
    };
    log(1);
    const Fault full = stage.faults().fill_disk(nth(1));
    for (const int step : {2, 3}) EXPECT_FAILS(Errc::io, "No space left", log(step));
    full.lift();
    log(4);
    const LoggedRun read = read_logged_run(stage.disk(), "logs");
    EXPECT_THAT(read, has_scalars("n", LoggedRun::Series<float>{{1, 1}, {4, 4}}));
    torn.insert(read.damage.size());
  });
  EXPECT_THAT(torn, ElementsAre(0, 1));
}

TEST(DiskFaults, APowerCutAtEachWriteSyncAndRenameLeavesTheOldCheckpointOrTheNew) {
  for (const Loss loss : {Loss::all, Loss::some}) {
    std::multiset<std::pair<bool, std::int64_t>> endings;
    const auto body = [&](Stage& stage) {
      const CheckpointDirectory directory(stage.runtime(), "a/b", {.keep = 1});
      directory.save({100, {{"w", scalar(100)}}});
      const Fault cut = stage.faults().cut_power(nth(1 + stage.choose(7)), loss);
      const bool is_saved = !thrown_by([&] { directory.save({200, {{"w", scalar(200)}}}); });
      EXPECT_EQ(is_saved, cut.hits() == 0);
      cut.lift();
      const Checkpoint found = directory.load_latest().checkpoint.value();
      EXPECT_EQ(found.tensors.at("w").item<int>(), found.step);
      endings.emplace(is_saved, found.step);
    };
    for_each_schedule(200, body);
    EXPECT_GT(endings.count({false, 100}), 0);
    EXPECT_GT(endings.count({true, 200}), 0);
    EXPECT_EQ(endings.count({true, 100}), 0);
    EXPECT_EQ(endings.contains({false, 200}),
              loss == Loss::some);  // The rename may have got there.
  }
}

TEST(DiskFaults, APowerCutTakesEventsThatWereFlushedButNotThoseThatWereSynced) {
  Stage stage;
  const SummaryWriter logs(stage.runtime(), "runs/logs");
  logs.run("w").scalar("n", 1, 1);
  logs.sync();
  logs.run("w").scalar("n", 2, 2);
  logs.scalar("n", 2, 2);
  logs.flush();
  stage.disk().power_cycle();
  EXPECT_THAT(read_logged_run(stage.disk(), "runs/logs/w"),
              has_scalars("n", LoggedRun::Series<float>{{1, 1}}));
  EXPECT_THAT(stage.disk().list("runs/logs"), ElementsAre("w"));
}

TEST(Disks, CopyTreesInAndOutAndKeepWhatTheTestWrote) {
  const Scratch scratch;
  scratch.write("in/deep/a.txt", "a");
  Stage stage;
  stage.disk().copy_in(scratch / "in", "data");
  stage.disk().write("data/./deep/../b.txt", "b");
  stage.disk().power_cycle();
  EXPECT_THAT(stage.disk().list("/data/"), ElementsAre("b.txt", "deep"));
  EXPECT_EQ(stage.disk().read("data/deep/a.txt"), "a");
  stage.disk().copy_out("data", scratch / "out");
  EXPECT_EQ(read_file(scratch / "out/b.txt"), "b");
  EXPECT_FAILS(Errc::not_found, "c.txt", stage.disk().read("data/c.txt"));
  EXPECT_FAILS(Errc::not_found, "absent", stage.disk().copy_in(scratch / "absent", "data"));
  EXPECT_FAILS(Errc::io, "Not a directory", stage.disk().write("data/b.txt/c", ""));
}

}  // namespace
}  // namespace troupe::test
