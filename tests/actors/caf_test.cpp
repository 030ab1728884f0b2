#include <gtest/gtest.h>

#include <caf/event_based_actor.hpp>
#include <memory>

#include <troupe/caf.hpp>
#include <troupe/queue.hpp>

#include "tests/support/process.hpp"

namespace troupe::test {
namespace {

using namespace std::chrono_literals;

TEST(Caf, ActorsAndTimersRunOnTheRuntimesThreads) {
  Runtime runtime({.threads = 2});
  const std::size_t threads = live_threads().size();
  const Queue results(runtime);
  caf::actor_system& system = actor_system(runtime);
  const caf::actor doubler =
      system.spawn([]() -> caf::behavior { return {[](int number) { return 2 * number; }}; });
  system.spawn([=](caf::event_based_actor* self) -> caf::behavior {
    self->delayed_send(self, 1ms, 21);
    return {[=](int number) {
      self->request(doubler, 60s, number).then([=](int doubled) {
        results.async_push({scalar(doubled)}, [](const std::exception_ptr&) {});
      });
    }};
  });
  EXPECT_EQ(results.pop().at(0).item<int>(), 42);
  EXPECT_EQ(live_threads().size(), threads);
}

TEST(Caf, ActorsThatNeverEndAreKilledWithTheRuntime) {
  const auto witness = std::make_shared<int>();
  for (int round = 0; round < 20; ++round) {
    const Runtime runtime({.threads = 2});
    for (const auto pause : {0s, 3600s}) {
      actor_system(runtime).spawn([=](caf::event_based_actor* self) -> caf::behavior {
        self->send(self, 0);
        return {[self, pause, witness](int count) { self->delayed_send(self, pause, count + 1); }};
      });
    }
  }
  EXPECT_EQ(witness.use_count(), 1);
}

}  // namespace
}  // namespace troupe::test
