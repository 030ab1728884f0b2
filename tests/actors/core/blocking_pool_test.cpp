#include <latch>

#include "tests/support/actors.hpp"
#include "tests/support/process.hpp"

namespace troupe::test {
namespace {

TEST(BlockingPools, BlockOnlyTheirOwnThreadsAndNoMoreThanTheirLimit) {
  const Runtime runtime({.threads = 1});
  const Supervisor home(runtime);
  const BlockingPool pool(home, {.threads = 3});
  EXPECT_EQ(live_threads("troupe-blocking").size(), 0);
  std::latch entered(3);
  std::latch released(1);
  auto calls = several(5, [&](int i) {
    const auto block = [&, i] {
      if (i < 3) entered.count_down();
      released.wait();
      return i;
    };
    return pool.async_run(block, asio::use_future);
  });
  entered.wait();
  runtime.sleep(0s);  // The scheduler's one thread is free.
  EXPECT_EQ(live_threads("troupe-blocking").size(), 3);
  released.count_down();
  for (int i = 0; i < 5; ++i) EXPECT_EQ(calls[i].get(), i);
  EXPECT_THROW(pool.async_run([] { throw std::range_error("no"); }, asio::use_future).get(),
               std::range_error);
  EXPECT_EQ(pool.run([] { return 7; }), 7);
  EXPECT_THROW(pool.run([] { throw std::range_error("no"); }), std::range_error);
  home.stop();
  EXPECT_EQ(live_threads("troupe-blocking").size(), 0);
  EXPECT_FAILS(Errc::cancelled, "", pool.run([] {}));
  EXPECT_FAILS(Errc::invalid_argument, "not 0", BlockingPool(runtime, {.threads = 0}));
}

using StagedPools = OnStage;

STAGE_TEST(StagedPools, AStopFinishesTheRunningCallAndCancelsThoseInLine) {
  const BlockingPool pool(runtime);
  stage.faults().delay("(disk)", 1s);
  const auto calls =
      several(3, [&](int i) { return pool.async_run([i] { return i; }, stage.capture()); });
  calls[1].cancel();
  stage.run_until_idle();
  EXPECT_EQ(calls[1].error_code(), Errc::cancelled);
  calls[0].cancel();
  stage.stop_runtime();
  EXPECT_EQ(calls[0].get(), 0);
  EXPECT_EQ(calls[2].error_code(), Errc::cancelled);
}

}  // namespace
}  // namespace troupe::test
