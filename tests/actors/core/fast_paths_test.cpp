#include <atomic>
#include <thread>

#include <troupe/logged_run.hpp>

#include "tests/support/actors.hpp"
#include "tests/support/files.hpp"

// A stage takes every message as a step of its own, so these paths need real threads.
namespace troupe::test {
namespace {

TEST(FastPaths, AQueueKeepsEachProducersOrderAmongWorkersAndPlainThreads) {
  constexpr std::int64_t producers = 4;
  constexpr std::int64_t each = 1500;
  const Runtime runtime({.threads = 3});
  const Queue queue(runtime, {.capacity = 8});
  const auto item = [](std::int64_t producer, std::int64_t i) {
    return Record{tensor({producer, i})};
  };
  std::atomic<std::int64_t> total = 0;
  const auto take = [&](std::array<std::int64_t, producers>& next, const Record& record) {
    const std::span numbers = record[0].values<std::int64_t>();
    EXPECT_LE(std::exchange(next.at(numbers[0]), numbers[1] + 1), numbers[1]);
    total += numbers[1] + 1;
  };
  const Supervisor team(runtime);
  std::vector<std::jthread> threads;
  for (std::int64_t side = 0; side < producers; side += 2) {
    team.start("producer" + std::to_string(side), [&, side](Worker /*self*/) -> Task<> {
      for (std::int64_t i = 0; i < each; ++i) co_await queue.async_push(item(side, i));
    });
    team.start("consumer" + std::to_string(side), [&](Worker /*self*/) -> Task<> {
      std::array<std::int64_t, producers> next{};
      for (std::int64_t i = 0; i < each; ++i) take(next, co_await queue.async_pop());
    });
    threads.emplace_back([&, side] {
      for (std::int64_t i = 0; i < each; ++i) queue.push(item(side + 1, i));
    });
    threads.emplace_back([&] {
      std::array<std::int64_t, producers> next{};
      for (std::int64_t i = 0; i < each; ++i) take(next, queue.pop_many(1)[0]);
    });
  }
  threads.clear();
  team.join();
  EXPECT_EQ(total, producers * each * (each + 1) / 2);
}

TEST(FastPaths, TrivialRunsFromManyThreadsAreEachAnsweredAndLogged) {
  constexpr int workers = 5;
  constexpr int steps = 500;
  const Scratch scratch;
  const Runtime runtime({.threads = 3});
  const Value x = Graph().input("x", f32, {any_dim});
  const Value total = sum(x);
  const Session session(runtime, x.graph(), {.max_plans = 2});
  const SummaryWriter writer(runtime, scratch / "logs");
  const Supervisor team(runtime);
  for (int worker = 0; worker < workers; ++worker) {
    team.start(std::to_string(worker), [&, worker](Worker self) -> Task<> {
      for (int step = 0; step < steps; ++step) {
        const Feeds feeds{{x, Tensor::full({f32, {worker + 1}}, step)}};
        const Tensor result = co_await session.async_run(feeds, total);
        co_await writer.async_scalar(self.name(), result.item<float>(), step);
        if (step % 100 == 0) runtime.memory().trim();
      }
    });
  }
  team.join();
  LoggedRun logged = read_logged_run(scratch / "logs");
  for (int worker = 0; worker < workers; ++worker) {
    LoggedRun::Series<float> wanted;
    for (int step = 0; step < steps; ++step) wanted.emplace_back(step, step * (worker + 1));
    EXPECT_EQ(logged.scalars[std::to_string(worker)], wanted);
  }
}

TEST(FastPaths, ATrivialRunStillNamesItsFaultAndIsRefusedAfterAStop) {
  const Runtime runtime({.threads = 1});
  const Supervisor owner(runtime);
  const Value index = Graph().input("index", i64, {});
  const Value picked = gather(index.graph().constant(tensor({5.F, 6.F})), index);
  const Session session(owner, index.graph());
  const auto pick = [&](std::int64_t at) { return session.run({{index, scalar(at)}}, picked); };
  const Tensor first = pick(0);
  const Tensor second = pick(1);
  EXPECT_FAILS(Errc::invalid_argument, "gather", pick(2));
  EXPECT_EQ(pick(0).item<float>() + first.item<float>(), 10);
  EXPECT_EQ(second.item<float>(), 6);
  owner.stop();
  EXPECT_FAILS(Errc::cancelled, "stopped", pick(0));
}

TEST(FastPaths, AWorkerThatIsAlwaysAnsweredAtOnceStillYieldsAndStops) {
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

}  // namespace
}  // namespace troupe::test
