#include <sched.h>

#include <boost/asio/steady_timer.hpp>
#include <ctime>
#include <thread>

#include "tests/support/actors.hpp"
#include "tests/support/events.hpp"
#include "tests/support/files.hpp"
#include "tests/support/process.hpp"

namespace troupe::test {
namespace {

using testing::UnorderedElementsAre;

std::vector<std::string> thread_names() {
  std::vector<std::string> names;
  for (const ThreadState& thread : live_threads("troupe-")) {
    // The main thread, and a sanitizer's thread, have the test program's name.
    if (!thread.name.starts_with("troupe-test")) names.push_back(thread.name);
  }
  return names;
}

float run_a_heavy_graph(Runtime& runtime) {
  const Value x = Graph().input("x", f32, {200, 200});
  return Session(runtime, x.graph())
      .run({{x, Tensor::full(x.type(), 1)}}, max(matmul(x, x)))
      .item<float>();
}

class Threads : public testing::Test {
 protected:
  // A sanitizer starts a thread of its own along with the process's first.
  static void SetUpTestSuite() {
    std::thread([] {}).join();
  }

  void TearDown() override {
    EXPECT_EQ(live_threads().size(), threads_before);
    EXPECT_EQ(open_descriptors(), descriptors_before);
  }

  Scratch scratch;
  std::size_t threads_before = live_threads().size();
  std::size_t descriptors_before = open_descriptors();
};

TEST_F(Threads, ThousandsOfWritersAndHundredsOfRuntimesLeaveNothingBehind) {
  constexpr int writers = 2000;
  {
    Runtime runtime({.threads = 2});
    for (int i = 0; i < writers; ++i) {
      SummaryWriter(runtime, scratch / std::to_string(i)).scalar("n", i, i);
      ASSERT_LE(live_threads().size(), threads_before + 3);
    }
  }
  for (int i = 0; i < writers; ++i)
    ASSERT_EQ(read_series(scratch / std::to_string(i), "n"), (Series{{i, i}}));

  for (int i = 0; i < 200; ++i) {
    Runtime runtime({.threads = 2});
    ASSERT_EQ(run_a_heavy_graph(runtime), 200);
  }
}

TEST_F(Threads, KernelsShareTheBudgetAndFilesAndSocketsAddOneEachOnFirstUse) {
  Runtime runtime({.threads = 2});
  run_a_heavy_graph(runtime);
  const SummaryWriter logs(runtime, scratch.path());
  EXPECT_THAT(thread_names(), UnorderedElementsAre("troupe-cpu-0", "troupe-cpu-1"));

  logs.scalar("n", 1, 1);
  logs.flush();
  CheckpointDirectory(runtime, scratch.path()).save({});
  const Supervisor team(runtime);
  team.start("timer", [](Worker /*self*/) -> Task<> {
    asio::steady_timer timer(co_await asio::this_coro::executor, 0s);
    co_await timer.async_wait(asio::use_awaitable);
  });
  team.join();
  asio::post(runtime.io_executor(), asio::use_future).get();
  EXPECT_THAT(thread_names(),
              UnorderedElementsAre("troupe-cpu-0", "troupe-cpu-1", "troupe-file", "troupe-socket"));
  EXPECT_EQ(live_threads().size(), threads_before + 4);
}

TEST_F(Threads, AFutureStartsNoThreadOfAsios) {
  const Runtime runtime({.threads = 1});
  runtime.async_sleep(0s, asio::use_future).get();
  EXPECT_EQ(live_threads().size(), threads_before + 1);
}

TEST_F(Threads, StayInsideTheAffinityMask) {
  const ScopedEnvironment no_override("TROUPE_THREADS", "");
  std::thread([] {
    cpu_set_t one{};
    CPU_SET(::sched_getcpu(), &one);
    ASSERT_EQ(::sched_setaffinity(0, sizeof one, &one), 0);
    Runtime runtime;
    run_a_heavy_graph(runtime);
    EXPECT_EQ(runtime.threads_source(), "affinity");
    const std::vector<ThreadState> pool = live_threads("troupe-cpu");
    ASSERT_EQ(pool.size(), 1);
    cpu_set_t mask{};
    ASSERT_EQ(::sched_getaffinity(pool[0].id, sizeof mask, &mask), 0);
    EXPECT_TRUE(CPU_EQUAL(&mask, &one));
  }).join();
}

TEST_F(Threads, RuntimesCanShareOnePool) {
  const ThreadPool pool(2);
  Runtime first({.pool = pool});
  EXPECT_EQ(first.threads(), 2);
  EXPECT_EQ(first.threads_source(), "option");
  {
    Runtime second({.pool = pool});
    EXPECT_EQ(run_a_heavy_graph(second), 200);
    EXPECT_EQ(live_threads().size(), threads_before + 2);
  }
  EXPECT_EQ(run_a_heavy_graph(first), 200);
  EXPECT_FAILS(Errc::invalid_argument, "not both", Runtime({.threads = 1, .pool = pool}));
}

// Wake-ups can only be counted over real time. The test counts them while it waits for a timer of
// five seconds, and so also shows that a timer fires while every thread is asleep.
TEST_F(Threads, AnIdleRuntimeNeverWakes) {
  Runtime runtime({.threads = 8});
  const Supervisor team(runtime);
  for (int i = 0; i < 8; ++i) {
    team.start(std::to_string(i), [](Worker self) { return self.async_sleep(60s); });
  }
  run_a_heavy_graph(runtime);
  const auto wake_ups = [] {
    std::int64_t total = 0;
    for (const ThreadState& thread : live_threads("troupe-cpu")) total += thread.switches;
    return total;
  };
  const auto wait_until_asleep = [] {
    while (!std::ranges::all_of(live_threads("troupe-cpu"), &ThreadState::asleep))
      std::this_thread::yield();
  };
  std::future<void> window = runtime.async_sleep(5s, asio::use_future);
  wait_until_asleep();

  const std::int64_t wake_ups_before = wake_ups();
  const std::clock_t cpu_before = std::clock();
  ASSERT_EQ(window.wait_for(4900ms), std::future_status::timeout);
  // A thread that was waiting for a lock may wake once more. If each thread polled once a second,
  // there would be 39 wake-ups.
  EXPECT_LT(wake_ups() - wake_ups_before, 4);
  EXPECT_LT(std::clock() - cpu_before, CLOCKS_PER_SEC / 20);
  window.get();
  wait_until_asleep();
  // With no polling, only a direct wake-up can serve this before the minute is over.
  EXPECT_EQ(runtime.async_sleep(0s, asio::use_future).wait_for(30s), std::future_status::ready);
}

}  // namespace
}  // namespace troupe::test
