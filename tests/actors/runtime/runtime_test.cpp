#include <atomic>
#include <future>
#include <thread>

#include "tests/support/actors.hpp"

namespace troupe::test {
namespace {

using Clock = OnStage;

STAGE_TEST(Clock, SleepersWakeAtTheirTimes) {
  const auto start = runtime.now();
  const Outcome hour = runtime.async_sleep(1h, stage.capture());
  const Outcome minute = runtime.async_sleep(1min, stage.capture());
  stage.advance(1min - 1ns);
  EXPECT_FALSE(minute.is_done());
  stage.advance(1ns);
  EXPECT_TRUE(minute.succeeded());
  EXPECT_FALSE(hour.is_done());
  runtime.sleep(2h);
  EXPECT_TRUE(hour.succeeded());
  EXPECT_EQ(stage.elapsed(), 121min);
  EXPECT_EQ(runtime.now() - start, 121min);
}

STAGE_TEST(Clock, ASleepEndsWhenCancelledOrWhenTheRuntimeGoes) {
  const Outcome cancelled = runtime.async_sleep(1h, stage.capture());
  const Outcome forever = runtime.async_sleep(std::chrono::nanoseconds::max(), stage.capture());
  cancelled.cancel();
  stage.advance(2h);
  EXPECT_TRUE(is_error(cancelled.error(), Errc::cancelled));
  EXPECT_FALSE(forever.is_done());
  stage.stop_runtime();
  EXPECT_TRUE(is_error(forever.error(), Errc::cancelled));
}

TEST(Runtime, TheLibraryHasTheVersionOfItsHeaders) {
  EXPECT_THAT(std::string(version()),
              testing::StartsWith(std::to_string(TROUPE_VERSION_MAJOR) + '.' +
                                  std::to_string(TROUPE_VERSION_MINOR) + '.'));
}

TEST(Runtime, ABlockingCallOnItsThreadsThrowsInsteadOfDeadlocking) {
  Runtime runtime({.threads = 1});
  const Queue queue(runtime);
  const Supervisor team(runtime, {.max_restarts = 0});
  team.start("blocker", [&](Worker /*self*/) -> Task<> {
    queue.pop();
    co_return;
  });
  EXPECT_FAILS(Errc::would_deadlock, "team/blocker", team.join());
}

// This checks support/tsan_exceptions.cpp. The flag is relaxed, so nothing else shows
// ThreadSanitizer that the error is read before the sender frees it.
TEST(Futures, AnErrorMayBeFreedByTheThreadThatSentIt) {
  const Runtime runtime({.threads = 1});
  const Queue queue(runtime);
  queue.close();
  std::packaged_task<void()> pop([&] { queue.pop(); });
  std::future<void> popped = pop.get_future();
  std::atomic<bool> was_read = false;
  const std::jthread sender([&] {
    std::packaged_task<void()> owned = std::move(pop);
    owned();
    while (!was_read.load(std::memory_order_relaxed)) std::this_thread::yield();
  });
  EXPECT_FAILS(Errc::closed, "closed", popped.get());
  was_read.store(true, std::memory_order_relaxed);
}

TEST(Runtime, HandlesThatOutliveItAreRefused) {
  auto runtime = std::make_unique<Runtime>();
  const Variable w = Graph().variable("w", scalar(1.F));
  const Session session(*runtime, w.graph());
  const Queue queue(*runtime);
  const Supervisor team(*runtime);
  const SummaryWriter logs(*runtime, "unused");
  const CheckpointDirectory checkpoints(*runtime, "unused");
  std::future<Record> waiting = queue.async_pop(asio::use_future);
  runtime.reset();

  EXPECT_FAILS(Errc::cancelled, "", waiting.get());
  EXPECT_FAILS(Errc::cancelled, "", queue.pop());
  EXPECT_FAILS(Errc::cancelled, "", session.run({}, w));
  EXPECT_FAILS(Errc::cancelled, "", session.async_run({}, w, asio::use_future).get());
  EXPECT_FAILS(Errc::cancelled, "", session.variables().read(w));
  EXPECT_FAILS(Errc::cancelled, "", logs.scalar("n", 1, 1));
  EXPECT_FAILS(Errc::cancelled, "", checkpoints.save({}));
  EXPECT_FAILS(Errc::closed, "", team.start("late", [](Worker /*self*/) -> Task<> { co_return; }));
}

TEST(Runtime, ItsLastHandleCanGoOnAnotherThreadThanMadeIt) {
  std::optional<Queue> queue;
  {
    Runtime runtime;
    queue.emplace(runtime);
  }
  std::thread([&] {
    EXPECT_FAILS(Errc::cancelled, "", queue->pop());
    queue.reset();
  }).join();
}

TEST(Runtime, CanBeDestroyedFromOneOfItsOwnHandlers) {
  auto runtime = std::make_unique<Runtime>();
  const Queue parked(*runtime);
  const Queue trigger(*runtime);
  std::future<Record> waiting = parked.async_pop(asio::use_future);
  std::promise<void> destroyed;
  trigger.async_pop([&](auto&&...) {
    runtime.reset();
    destroyed.set_value();
  });
  trigger.close();
  destroyed.get_future().get();
  EXPECT_FAILS(Errc::cancelled, "", waiting.get());
}

TEST(Runtime, ABusyWorkerDoesNotStarveTheOthersOnOneThread) {
  Runtime runtime({.threads = 1});
  const Queue own(runtime);
  const Supervisor team(runtime);
  team.start("busy", [&](Worker /*self*/) -> Task<> {
    while (true) {
      co_await own.async_push(Record());
      co_await own.async_pop();
    }
  });
  const Value one = Graph().constant(scalar(1.F));
  const Session session(runtime, one.graph());
  for (int i = 0; i < 100; ++i) {
    runtime.sleep(0s);
    ASSERT_EQ(session.run({}, one).item<float>(), 1);
  }
}

TEST(Runtime, AWorkerThatIsAlwaysAnsweredAtOnceStillYieldsAndStops) {
  const Runtime runtime({.threads = 1});
  const Queue own(runtime);
  const Queue signal(runtime);
  const Supervisor team(runtime);
  team.start("busy", [&](Worker /*self*/) -> Task<> {
    co_await signal.async_push(Record());
    while (true) {
      co_await own.async_push(Record());
      co_await own.async_pop();
    }
  });
  signal.pop();
  team.start("other",
             [&](Worker /*self*/) -> Task<> { co_await signal.async_push(Record(1, scalar(7))); });
  EXPECT_EQ(signal.pop()[0].item<int>(), 7);
  team.stop();
}

TEST(Runtime, EveryCallEndsWhenItGoesUnderLoad) {
  for (int round = 0; round < 100; ++round) {
    auto runtime = std::make_unique<Runtime>(RuntimeOptions{.threads = 1 + (round % 3)});
    const Variable count = Graph().variable("count", scalar(0));
    const Value increment = assign_add(count, 1);
    const Session session(*runtime, count.graph());
    const Queue queue(*runtime, {.capacity = 1});
    std::vector<std::jthread> callers(3);
    for (std::jthread& caller : callers) {
      caller = std::jthread([&] {
        const auto call_for_ever = [&] {
          while (true) queue.push({session.run({}, increment)});
        };
        EXPECT_FAILS(Errc::cancelled, "", call_for_ever());
      });
    }
    for (int i = 0; i < round; ++i) queue.pop();
    runtime.reset();
  }
}

}  // namespace
}  // namespace troupe::test
