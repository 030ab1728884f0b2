#include <utility>

#include <boost/asio.hpp>
#include <boost/asio/experimental/awaitable_operators.hpp>

#include "tests/support/models.hpp"
#include "tests/support/process.hpp"

namespace troupe::test {
namespace {

using namespace asio::experimental::awaitable_operators;

/// A runtime on a loop that only the test's own thread runs.
class OnALoop : public testing::Test {
 protected:
  void run(Task<> task) {
    asio::co_spawn(loop, std::move(task), [](const std::exception_ptr& error) {
      if (error) std::rethrow_exception(error);
    });
    loop.restart();
    loop.run();
  }

  Feeds feeds(std::int64_t size = 2) const { return {{x, Tensor::full({f32, {size, size}}, 1)}}; }

  std::size_t threads_before = live_threads().size();
  asio::io_context loop{1};
  std::optional<Runtime> runtime{std::in_place, RuntimeOptions{.executor = loop.get_executor()}};
  Graph graph;
  Value x = graph.input("x", f32, {any_dim, any_dim});
  Value total = sum(matmul(x, x));
  Session session{*runtime, graph};
};

TEST_F(OnALoop, RunsStartNoThreadAndLeaveTheTimerFiring) {
  int ticks = 0;
  const auto tick = [&]() -> Task<> {
    for (asio::steady_timer timer(loop);; ++ticks) {
      timer.expires_after(1ms);
      co_await timer.async_wait(asio::use_awaitable);
    }
  };
  const auto compute = [&]() -> Task<> {
    for (int i = 0; i < 100; ++i) {
      const Tensor result = co_await session.async_run(feeds(128), total);
      EXPECT_EQ(result.item<float>(), 128 * 128 * 128);
      EXPECT_TRUE(loop.get_executor().running_in_this_thread());
    }
    EXPECT_EQ(live_threads().size(), threads_before);
  };
  const auto both = [&]() -> Task<> { co_await (tick() || compute()); };
  run(both());
  EXPECT_GT(ticks, 0);
}

TEST_F(OnALoop, SocketsUseThatLoopToo) {
  EXPECT_TRUE(runtime->io_executor() == asio::any_io_executor(loop.get_executor()));
}

TEST_F(OnALoop, TheHostGetsTurnsWithinOneHeavyOp) {
  const Value product = matmul(x, x);
  session.run(feeds(512), product);
  bool is_done = false;
  session.async_run(feeds(512), product,
                    [&](const std::exception_ptr&, const Tensor&) { is_done = true; });
  int turns = 0;
  while (!is_done) turns += static_cast<int>(loop.run_one());
  EXPECT_GE(turns, 4);
}

TEST_F(OnALoop, EveryKindOfTokenWorks) {
  std::vector<float> results;
  const auto keep = [&](const std::exception_ptr& error, const Tensor& result) {
    EXPECT_FALSE(error);
    results.push_back(result.item<float>());
  };
  session.async_run(feeds(), total, keep);
  std::future<Tensor> later = session.async_run(feeds(), total, asio::use_future);
  auto deferred = session.async_run(feeds(), total, asio::deferred);
  std::move(deferred)(keep);
  const auto await = [&]() -> Task<> {
    const auto [first, second] =
        co_await (session.async_run(feeds(), total) && session.async_run(feeds(3), total));
    keep(nullptr, first);
    EXPECT_EQ(second.item<float>(), 27);
    const auto winner = co_await (runtime->async_sleep(1h) || session.async_run(feeds(), total));
    keep(nullptr, std::get<1>(winner));
    const auto [error, result] =
        co_await session.async_run(feeds(), total, asio::as_tuple(asio::deferred));
    keep(error, result);
  };
  run(await());  // It returns only if the sleep has left no timer behind.
  EXPECT_EQ(later.get().item<float>(), 8);
  EXPECT_EQ(results, std::vector<float>(5, 8));
  EXPECT_EQ(live_threads().size(), threads_before);
}

TEST_F(OnALoop, BlockingWorksOffTheLoopAndIsRefusedOnIt) {
  EXPECT_EQ(session.run(feeds(), total).item<float>(), 8);
  runtime->sleep(1us);
  bool was_tried = false;
  asio::post(loop, [&] {
    EXPECT_FAILS(Errc::would_deadlock, "", session.run(feeds(), total));
    was_tried = true;
  });
  loop.run();
  EXPECT_TRUE(was_tried);
}

TEST_F(OnALoop, WorkersLogsAndModelsNeedNoThreadEither) {
  const Scratch scratch;
  const ExportedModel exported("mlp");
  const SummaryWriter logs(*runtime, scratch.path());
  const Supervisor team(*runtime);
  team.start("worker", [&](Worker self) -> Task<> {
    const Predictor predictor = co_await Predictor::async_load(team, exported.path);
    const Batcher batcher(team, predictor);
    const NamedTensors outputs = co_await batcher.async_run(exported.inputs);
    EXPECT_TRUE(are_near(outputs, exported.outputs));
    co_await self.async_sleep(1us);
    co_await logs.async_scalar("n", 7, 1);
  });
  const auto finish = [&]() -> Task<> {
    co_await team.async_join();
    co_await runtime->async_stop();
  };
  run(finish());
  EXPECT_EQ(read_logged_run(scratch.path()).scalars.at("n").size(), 1);
  EXPECT_EQ(live_threads().size(), threads_before);
}

TEST_F(OnALoop, ARuntimeEndsThoughItsLoopNeverRuns) {
  const Scratch scratch;
  const SummaryWriter logs(*runtime, scratch.path());
  logs.scalar("n", 7, 1);
  const Supervisor team(*runtime);
  team.start("sleeper", [](Worker self) -> Task<> { co_await self.async_sleep(1h); });
  runtime.reset();
  EXPECT_EQ(read_logged_run(scratch.path()).scalars.at("n").size(), 1);
  EXPECT_FAILS(Errc::cancelled, "", session.run(feeds(), total));
}

TEST(OnAnExecutor, ARuntimeIsStoppedAfterItsLoop) {
  asio::io_context loop;
  const Runtime runtime({.executor = loop.get_executor()});
  const Supervisor team(runtime);
  team.start("sleeper", [&](Worker self) -> Task<> {
    loop.stop();
    co_await self.async_sleep(1h);
  });
  loop.run();
  runtime.stop();
  EXPECT_FAILS(Errc::cancelled, "", Queue(runtime).pop());
}

TEST(OnAnExecutor, ARuntimeThatEndsOnTheLoopWritesItsLogsEvenIfTheLoopStops) {
  const Scratch scratch;
  for (const bool is_inside : {true, false}) {
    const auto folder = scratch / (is_inside ? "inside" : "outside");
    std::optional<asio::io_context> loop(std::in_place);
    std::optional<Runtime> runtime(std::in_place, RuntimeOptions{.executor = loop->get_executor()});
    const SummaryWriter logs(*runtime, folder);
    logs.scalar("n", 7, 1);
    asio::post(*loop, [&] {
      if (is_inside) runtime.reset();
      loop->stop();
    });
    loop->run();
    loop.reset();
    runtime.reset();
    EXPECT_EQ(read_logged_run(folder).scalars.at("n").size(), 1);
  }
}

TEST(OnAnExecutor, AThreadPoolServesManyCallers) {
  const ExportedModel exported("resnet");
  asio::thread_pool pool(3);
  const std::size_t threads = live_threads().size();
  const Runtime runtime({.executor = pool.get_executor()});
  EXPECT_EQ(runtime.threads(), 3);
  const Batcher batcher(runtime, Predictor(runtime, exported.model),
                        {.batch_axis = 0, .max_delay = 50us});
  auto futures = several(40, [&](int i) {
    return batcher.async_run(rows_of(exported.inputs, i % 3, (i % 3) + 1), asio::use_future);
  });
  EXPECT_TRUE(are_near(batcher.run(exported.inputs), exported.outputs));
  for (int i = 0; i < 40; ++i)
    EXPECT_TRUE(are_near(futures[i].get(), rows_of(exported.outputs, i % 3, (i % 3) + 1)));
  EXPECT_EQ(live_threads().size(), threads);
  std::packaged_task<void()> blocks([&] { batcher.run(exported.inputs); });
  EXPECT_FAILS(Errc::would_deadlock, "", asio::post(pool, std::move(blocks)).get());
}

TEST_F(OnALoop, TenThousandWorkersShareABatcher) {
  const Batcher batcher(*runtime, Predictor(*runtime, session, {{{"x", x}}, {{"y", x * 2}}}),
                        {.batch_axis = 0});
  const Supervisor team(*runtime);
  for (int i = 0; i < 10'000; ++i) {
    team.start("client" + std::to_string(i), [&, i](Worker) -> Task<> {
      const NamedTensors request{{"x", Tensor::full({f32, {1}}, i)}};
      const NamedTensors answer = co_await batcher.async_run(request);
      EXPECT_EQ(answer.at("y").item<float>(), 2 * i);
    });
  }
  run(team.async_join());
  EXPECT_EQ(batcher.stats().succeeded, 10'000);
  EXPECT_EQ(batcher.stats().refused, 0);
}

TEST(OnAnExecutor, FilesCanHaveAThreadOfTheirOwn) {
  const Scratch scratch;
  asio::io_context loop;
  std::optional<Runtime> runtime(
      std::in_place, RuntimeOptions{.executor = loop.get_executor(), .file_thread = true});
  const SummaryWriter logs(*runtime, scratch.path());
  logs.scalar("n", 7, 1);
  logs.flush();
  EXPECT_EQ(live_threads("troupe-file").size(), 1);
  EXPECT_FAILS(Errc::invalid_argument, "not both",
               Runtime({.pool = ThreadPool(1), .executor = loop.get_executor()}));
  EXPECT_FAILS(Errc::invalid_argument, "from 1",
               Runtime({.threads = -1, .executor = loop.get_executor()}));
}

}  // namespace
}  // namespace troupe::test
