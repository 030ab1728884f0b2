#include <troupe/logged_run.hpp>

#include "tests/support/actors.hpp"
#include "tests/support/files.hpp"

// A session runs a trivial plan on its caller's thread. A stage takes every message as a step of
// its own, so only real threads take that path.
namespace troupe::test {
namespace {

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
  EXPECT_EQ(pick(0).item<float>(), 5);
  EXPECT_EQ(first.item<float>(), 5);
  EXPECT_EQ(second.item<float>(), 6);
  owner.stop();
  EXPECT_FAILS(Errc::cancelled, "stopped", pick(0));
}

}  // namespace
}  // namespace troupe::test
