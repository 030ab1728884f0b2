#include <any>
#include <latch>
#include <random>
#include <thread>

#include "tests/support/actors.hpp"
#include "tests/support/files.hpp"
#include "tests/support/process.hpp"

namespace troupe::test {
namespace {

using Shutdown = OnStage;

STAGE_TEST(Shutdown, StoppingOnlyTheRootWakesEveryWaiterOnce) {
  const Supervisor root(runtime, {.name = "root"});
  const Supervisor branch = root.start_supervisor({.name = "branch"});
  const Queue full(root, {.capacity = 1});
  const Queue empty(branch);
  full.push({scalar(0)});
  const auto producers =
      several(3, [&](int) { return full.async_push({scalar(1)}, stage.capture()); });
  const auto consumers = several(2, [&](int) { return empty.async_pop(stage.capture()); });
  stage.run_until_idle();
  EXPECT_FALSE(producers[0].is_done() || consumers[0].is_done());

  root.stop();
  stage.run_until_idle();
  for (const auto& call : producers) EXPECT_TRUE(is_error(call.error(), Errc::cancelled));
  for (const auto& call : consumers) EXPECT_TRUE(is_error(call.error(), Errc::cancelled));
  EXPECT_EQ(stage.elapsed(), 0s);
  EXPECT_EQ(runtime.snapshot().find("root"), nullptr);
}

/// One of every kind of handle, all of them busy.
std::vector<std::any> busy_handles(const Runtime& runtime, const Scratch& scratch,
                                   const std::shared_ptr<int>& witness) {
  const Supervisor team(runtime);
  const Supervisor branch = team.start_supervisor({.name = "branch"});
  const MemoryScope scope = runtime.memory().nest();
  const Variable count = Graph().variable("count", scalar(0.F));
  const Value increment = assign(count, tap(count, [witness] {}) + 1);
  const Session session(branch, count.graph(), {.memory = scope});
  const SummaryWriter logs(team, scratch.path());
  const CheckpointDirectory checkpoints(runtime, scratch.path());
  const Queue queue(runtime, {.capacity = 1});
  const InputStage stage(team, "stage", Pipeline::rows({tensor({1.F, 2.F})}).batch(1).repeat());
  const Array array = exp(scope.array(scalar(1.F)));
  stage.start();
  checkpoints.async_save({}, [witness](auto&&...) {});
  branch.start("w", [=](Worker /*self*/) -> Task<> {
    for (int step = *witness;; ++step) {
      const Record batch = co_await stage.async_pop();
      co_await session.async_run(Feeds(), increment);
      const Array result = array * scope.array(batch[0]);
      const Tensor value = co_await result.async_read();
      co_await logs.async_scalar("n", value.item<float>(), step);
      co_await queue.async_push(batch);
    }
  });
  const Address<int> address = team.start<int>(
      "idle", [witness](Worker, Inbox<int> inbox) -> Task<> { co_await inbox.async_receive(); });
  queue.pop();
  return {team,  branch, scope, session, session.variables(), logs, checkpoints,
          queue, stage,  array, address};
}

TEST(DroppingHandles, InAnyOrderLeavesNothingBehind) {
  std::thread([] {}).join();  // A sanitizer starts a thread of its own along with the first.
  const Scratch scratch;
  const std::size_t threads = live_threads().size();
  const std::size_t descriptors = open_descriptors();
  for (int seed = 0; seed < 200; ++seed) {
    const auto witness = std::make_shared<int>();
    auto runtime = std::make_shared<Runtime>(RuntimeOptions{.threads = 1 + (seed % 3)});
    const MemoryScope memory = runtime->memory();
    std::vector<std::any> handles = busy_handles(*runtime, scratch, witness);
    handles.emplace_back(std::move(runtime));
    std::ranges::shuffle(handles, std::mt19937(seed));
    std::jthread other([&] {
      for (std::size_t i = 0; i < 4; ++i) handles[i].reset();
    });
    for (std::size_t i = 4; i < handles.size(); ++i) handles[i].reset();
    other.join();

    ASSERT_EQ(witness.use_count(), 1) << "seed " << seed;
    ASSERT_EQ(memory.live_bytes(), 0) << "seed " << seed;
    ASSERT_EQ(live_threads().size(), threads) << "seed " << seed;
    ASSERT_EQ(open_descriptors(), descriptors) << "seed " << seed;
  }
}

TEST(DroppingHandles, TheRuntimeFreesItsTensorsThoughEveryOtherHandleLivesOn) {
  const Scratch scratch;
  auto runtime = std::make_unique<Runtime>();
  const MemoryScope memory = runtime->memory();
  const std::vector<std::any> handles = busy_handles(*runtime, scratch, std::make_shared<int>());
  EXPECT_GT(memory.live_bytes(), 0);
  runtime.reset();
  EXPECT_THAT(memory.tensors(), testing::IsEmpty());
}

TEST(DroppingHandles, WaitsForAWorkerThatIsStillOnAThreadPastItsDeadline) {
  Runtime runtime({.threads = 2});
  std::latch started(1);
  std::atomic<bool> may_end = false;
  bool has_ended = false;
  {
    const Supervisor team(runtime, {.stop_deadline = 0s});
    team.start("spinner", [&](Worker /*self*/) -> Task<> {
      started.count_down();
      while (!may_end) std::this_thread::yield();
      has_ended = true;
      co_return;
    });
    started.wait();
    EXPECT_FAILS(Errc::deadline_exceeded, "\"team/spinner\": it is still running", team.stop());
    may_end = true;
  }
  EXPECT_TRUE(has_ended);
}

}  // namespace
}  // namespace troupe::test
