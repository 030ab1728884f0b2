#include <gtest/gtest.h>
#include <malloc.h>

#include <caf/event_based_actor.hpp>
#include <future>
#include <memory>
#include <optional>

#include <troupe/caf.hpp>
#include <troupe/queue.hpp>

#include "tests/support/process.hpp"

// Each spawn has an argument: without one, CAF 0.17 binds a null reference, and UBSan stops.
namespace troupe::test {
namespace {

using namespace std::chrono_literals;

// ThreadSanitizer cannot see the order that the mailboxes of plain CAF actors give.
#ifdef TROUPE_THREAD_SANITIZED
constexpr int compute_threads = 1;
#else
constexpr int compute_threads = 2;
#endif

TEST(Caf, ActorsAndTimersRunOnTheRuntimesThreads) {
  Runtime runtime({.threads = compute_threads});
  const std::size_t threads = live_threads().size();
  const Queue results(runtime);
  caf::actor_system& system = actor_system(runtime);
  const caf::actor doubler = system.spawn(
      [](int by) -> caf::behavior { return {[by](int number) { return by * number; }}; }, 2);
  const auto client = [=](caf::event_based_actor* self, int first) -> caf::behavior {
    self->delayed_send(self, 1ms, first);
    return {[=](int number) {
      self->request(doubler, 60s, number).then([=](int doubled) {
        results.async_push({scalar(doubled)}, [](const std::exception_ptr&) {});
      });
    }};
  };
  system.spawn(client, 21);
  EXPECT_EQ(results.pop().at(0).item<int>(), 42);
  EXPECT_EQ(live_threads().size(), threads);
}

TEST(Caf, ActorsThatNeverEndAreKilledWithTheRuntime) {
  const auto witness = std::make_shared<int>();
  const auto ticker = [&](caf::event_based_actor* self,
                          std::chrono::seconds pause) -> caf::behavior {
    self->send(self, 0);
    return {[self, pause, witness](int count) { self->delayed_send(self, pause, count + 1); }};
  };
  for (int round = 0; round < 20; ++round) {
    const Runtime runtime({.threads = compute_threads});
    for (const auto pause : {0s, 3600s}) actor_system(runtime).spawn(ticker, pause);
  }
  EXPECT_EQ(witness.use_count(), 1);
}

#ifndef TROUPE_SANITIZED  // A sanitizer has its own malloc.
TEST(Caf, ASystemIsFreedThoughTheThreadThatSpawnedInItOutlivesTheRuntime) {
  const auto heap_after = [](int rounds) {
    for (int round = 0; round < rounds; ++round) {
      std::optional<Runtime> runtime(RuntimeOptions{.threads = 1});
      actor_system(*runtime).spawn([](int /*unused*/) {}, 0);
      std::async(std::launch::async, [&] { runtime.reset(); }).get();
    }
    return static_cast<std::int64_t>(::mallinfo2().uordblks);
  };
  const std::int64_t before = heap_after(5);
  EXPECT_LT(heap_after(50) - before, 200'000);  // Each system has 35 kB.
}
#endif

}  // namespace
}  // namespace troupe::test
