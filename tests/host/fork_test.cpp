#include <boost/asio/io_context.hpp>
#include <boost/asio/use_future.hpp>
#include <optional>

#include <troupe/troupe.hpp>

#include "tests/host/forked.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/files.hpp"

namespace troupe::test {
namespace {

/// A program whose workers are busy, and so hold the runtime's locks now and then.
struct BusyProgram {
  BusyProgram() {
    team.start("busy", [this](Worker) -> Task<> {
      for (std::int64_t step = 0;; ++step) {
        co_await session.async_run(feeds, y);
        const Array doubled = scope.array(tensor({1.F})) * 2;
        co_await doubled.async_read();
        co_await logs.async_scalar("y", 1, step);
      }
    });
  }

  Scratch scratch;
  ThreadPool pool{2};
  Runtime runtime{{.pool = pool}};
  Graph graph;
  Value x = graph.input("x", f32, {2});
  Value y = x * x;
  Feeds feeds{{x, tensor({1.F, 2.F})}};
  Session session{runtime, graph};
  SummaryWriter logs{runtime, scratch / "logs"};
  Queue queue{runtime};
  MemoryScope scope = runtime.memory().nest();
  Array array = scope.array(tensor({1.F})) * 2;
  Tensor result = session.run(feeds, y);
  Supervisor team{runtime};
};

TEST(ForkedChild, GetsAnErrorFromEveryKindOfCall) {
  BusyProgram p;
  const std::vector<std::function<void()>> attempts{
      [&] { p.session.run(p.feeds, p.y); },
      [&] { p.session.async_run(p.feeds, p.y, boost::asio::use_future).get(); },
      [&] { p.logs.scalar("y", 1, 0); },
      [&] { p.logs.flush(); },
      [&] { p.queue.pop(); },
      [&] { p.team.join(); },
      [&] { p.team.start("late", [](Worker) -> Task<> { co_return; }); },
      [&] { std::ignore = p.array + p.array; },
      [&] { std::ignore = p.array.read(); },
      [&] { const Session another(p.runtime, p.graph); },
      [&] { const Runtime another({.pool = p.pool}); },
      [&] { std::ignore = p.runtime.snapshot(); },
      [&] { std::ignore = p.runtime.gpus(); },
      [&] { std::ignore = p.scope.tensors(); },
      [&] { std::ignore = p.scope.live_bytes(); },
      [&] { std::ignore = p.scope.peak_bytes(); },
      [&] { p.scope.trim(); },
      [&] { p.runtime.sleep(std::chrono::milliseconds(1)); },
      [&] { p.runtime.stop(); }};
  for (std::size_t i = 0; i < attempts.size(); ++i) {
    const auto call = [&] {
      return is_error(thrown_by(attempts[i]), Errc::unavailable, "forked") ? 0 : 1;
    };
    EXPECT_EQ(in_forked_child(call), 0) << "call " << i;
  }
  EXPECT_EQ(p.session.run(p.feeds, p.y).values<float>()[1], 4);
}

TEST(ForkedChild, ReadsItsTensorsDropsItsHandlesAndMakesARuntimeOfItsOwn) {
  std::optional<BusyProgram> program(std::in_place);
  const auto carry_on = [&] {
    const float inherited = program->result.values<float>()[1];
    program.reset();
    const BusyProgram own;
    return static_cast<int>(inherited + own.result.values<float>()[1]);
  };
  for (int i = 0; i < 20; ++i) ASSERT_EQ(in_forked_child(carry_on), 8);
}

TEST(ForkedChild, LeavesTheJobsOnItsOwnExecutorToTheParent) {
  boost::asio::io_context loop;
  Runtime runtime({.executor = loop.get_executor()});
  const Supervisor team(runtime);
  int runs = 0;
  team.start("once", [&](Worker) -> Task<> {
    ++runs;
    co_return;
  });
  const auto run_loop = [&] {
    loop.run();
    return runs;
  };
  EXPECT_EQ(in_forked_child(run_loop), 0);
  EXPECT_EQ(run_loop(), 1);
}

}  // namespace
}  // namespace troupe::test
