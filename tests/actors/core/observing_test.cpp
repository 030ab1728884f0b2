#include <nlohmann/json.hpp>
#include <set>

#include "tests/support/actors.hpp"
#include "tests/support/files.hpp"

namespace troupe::test {
namespace {

using nlohmann::json;
using Snapshots = OnStage;

STAGE_TEST(Snapshots, ShowWhoWaitsForWhat) {
  const Supervisor team(runtime, {.backoff = 1s});
  const Queue rows(team, {.capacity = 1, .name = "rows"});
  team.start("producer", [&](Worker self) -> Task<> {
    if (self.restarts() == 0) throw std::range_error("once");
    while (true) co_await rows.async_push(Record(1, scalar(0.0)));
  });
  const Array array = runtime.memory().array(tensor({1, 2, 3}));
  stage.run_until_idle();
  EXPECT_EQ(runtime.snapshot().find("team/producer")->state, ActorState::restarting);
  stage.advance(1s);
  EXPECT_EQ(to_string(runtime.snapshot()), R"(runtime: idle, 28 bytes
  clock "clock": idle
  arrays "arrays": idle, 12 bytes
  supervisor "team": idle, 16 bytes
    queue "team/rows": waiting for room, mailbox 1, 16 bytes
    worker "team/producer": waiting for push on "team/rows", restarts 1
)");
}

STAGE_TEST(Snapshots, ATakenNameGetsANumber) {
  const Queue first(runtime);
  const Queue second(runtime);
  const ActorSnapshot tree = runtime.snapshot();
  EXPECT_EQ(tree.children.at(2).path, "queue");
  EXPECT_EQ(tree.children.at(3).path, "queue-4");
}

TEST(ActorStates, ArePrintedAsTheirNames) {
  EXPECT_THAT((std::array{to_string(ActorState::idle), to_string(ActorState::running),
                          to_string(ActorState::waiting), to_string(ActorState::restarting),
                          to_string(ActorState::stopping)}),
              testing::ElementsAre("idle", "running", "waiting", "restarting", "stopping"));
}

TEST(SnapshotsUnderLoad, CanBeTakenWhileTheTreeChanges) {
  Runtime runtime({.threads = 2});
  const Supervisor team(runtime, {.max_restarts = 1000, .backoff = 0s});
  team.start("w", [&](Worker self) -> Task<> {
    const InputStage stage(team, "stage", Pipeline::rows({tensor({1, 2})}).repeat());
    stage.start();
    co_await stage.async_pop();
    if (self.restarts() < 200) throw std::range_error("again");
  });
  std::future<void> joined = team.async_join(asio::use_future);
  do {
    EXPECT_EQ(runtime.snapshot().find("team")->kind, "supervisor");
  } while (joined.wait_for(0s) != std::future_status::ready);
  EXPECT_EQ(team.restarts(), 200);
}

json saved(const Trace& trace) {
  const Scratch scratch;
  trace.save(scratch / "trace.json");
  return json::parse(read_file(scratch / "trace.json"));
}

TEST(Traces, HoldOpsAndJoinEachMessageToItsSend) {
  Runtime runtime({.threads = 2});
  const Queue queue(runtime, {.name = "a \"quoted\" \xFF name"});
  const Trace trace(runtime);
  EXPECT_FAILS(Errc::already_exists, "traced", Trace(runtime));
  queue.push({});
  const Value x = Graph().scope("net").input("x", f32, {});
  Session(runtime, x.graph()).run({{x, scalar(1.F)}}, exp(x));
  Array(tanh(runtime.memory().array(scalar(1.F)))).read();
  queue.pop();  // The push's turn has ended by now.

  std::set<std::string> spans;
  std::set<std::string> sends;
  int joined = 0;
  const json file = saved(trace);
  for (const json& event : file["traceEvents"]) {
    if (event["ph"] != "X") continue;
    spans.insert(event["name"].get<std::string>() + " " +
                 event["args"]["actor"].get<std::string>());
    if (event.contains("flow_out")) sends.insert(event["bind_id"]);
    if (!event.contains("flow_in")) continue;
    EXPECT_TRUE(sends.contains(event["bind_id"]));
    ++joined;
  }
  EXPECT_GE(joined, 2);  // The push and the run, at least.
  EXPECT_THAT(spans, testing::IsSupersetOf(
                         {"Push a \"quoted\" \uFFFD name", "net/exp_2 session", "tanh arrays"}));
  EXPECT_EQ(file["otherData"]["troupe.format"], 1);
}

using LongTraces = OnStage;

STAGE_TEST(LongTraces, KeepTheirNewestEventsAndCountTheRest) {
  const Queue queue(runtime);
  EXPECT_FAILS(Errc::invalid_argument, "at least one", Trace(runtime, {.max_events = -1}));
  const Trace trace(runtime, {.max_events = 4});
  for (int i = 0; i < 5; ++i) queue.push({});
  queue.pop();
  const json file = saved(trace);
  EXPECT_EQ(file["otherData"]["dropped_events"], 8);
  EXPECT_EQ(file["traceEvents"].back()["name"], "Pop");
}

}  // namespace
}  // namespace troupe::test
