#include <boost/asio/experimental/awaitable_operators.hpp>
#include <latch>
#include <thread>

#include <boost/asio/as_tuple.hpp>
#include <boost/asio/deferred.hpp>
#include <boost/asio/io_context.hpp>

#include "tests/support/actors.hpp"

namespace troupe::test {
namespace {

class Sessions : public testing::Test {
 protected:
  Runtime runtime{{.threads = 2}};
  Graph graph;
  Value x = graph.input("x", f32, {any_dim});
  Value total = sum(x * x);
  Feeds feeds{{x, tensor({1.F, -2.F, 3.F})}};
  Session session{runtime, graph};
};

TEST_F(Sessions, TakeAnyCompletionToken) {
  EXPECT_EQ(session.run(feeds, total).item<float>(), 14);
  EXPECT_EQ(session.async_run(feeds, total, asio::use_future).get().item<float>(), 14);

  std::promise<float> called;
  session.async_run(feeds, total, [&](std::exception_ptr /*error*/, Tensor result) {
    called.set_value(result.item<float>());
  });
  EXPECT_EQ(called.get_future().get(), 14);

  auto later = Session(runtime, graph).async_run(Feeds(feeds), {x, total}, asio::deferred);
  EXPECT_EQ(std::move(later)(asio::use_future).get().at(1).item<float>(), 14);
}

TEST_F(Sessions, CompleteOnTheHandlersExecutor) {
  asio::io_context loop;
  const auto body = [&]() -> Task<float> {
    using asio::experimental::awaitable_operators::operator&&;
    const auto [first, second] =
        co_await (session.async_run(feeds, total) && session.async_run(feeds, total));
    EXPECT_TRUE(loop.get_executor().running_in_this_thread());
    const auto [error, nothing] =
        co_await session.async_run(Feeds(), total, asio::as_tuple(asio::deferred));
    EXPECT_TRUE(is_error(error, Errc::invalid_argument, "not fed"));
    co_return first.item<float>() + second.item<float>();
  };
  std::future<float> result = asio::co_spawn(loop, body, asio::use_future);
  loop.run();
  EXPECT_EQ(result.get(), 28);
}

TEST_F(Sessions, RunIndependentBranchesInParallel) {
  std::latch both(2);
  const auto meet = [&] { both.arrive_and_wait(); };
  EXPECT_EQ(session.run(feeds, tap(total, meet) + tap(total, meet)).item<float>(), 28);
}

TEST_F(Sessions, OverlapRuns) {
  std::latch both(2);
  const Value met = tap(total, [&] { both.arrive_and_wait(); });
  std::future<Tensor> first = session.async_run(feeds, met, asio::use_future);
  std::future<Tensor> second =
      session.async_run({{x, tensor({1.F, 1.F, 1.F})}}, met, asio::use_future);
  EXPECT_EQ(first.get().item<float>(), 14);
  EXPECT_EQ(second.get().item<float>(), 3);
}

TEST_F(Sessions, SplitAHeavyOpOverThreads) {
  std::latch both(2);
  const Kernel kernel{.compute =
                          [&](const KernelCall& call) {
                            both.arrive_and_wait();
                            call.output<float>()[call.piece()] = static_cast<float>(call.piece());
                          },
                      .pieces = 2};
  EXPECT_TRUE(
      is_same(session.run({{x, tensor({9.F, 9.F})}}, probe(x, kernel)), tensor({0.F, 1.F})));
}

TEST_F(Sessions, NeverOverwriteAResultThatIsStillHeld) {
  const Value doubled = x * 2;
  const Tensor first = session.run({{x, tensor({1.F, 2.F})}}, doubled).rows(1, 2);
  const Tensor second = session.run({{x, tensor({5.F, 6.F})}}, doubled);
  const Tensor third = session.run({{x, second}}, doubled);
  EXPECT_TRUE(is_same(first, tensor({4.F})));
  EXPECT_TRUE(is_same(second, tensor({10.F, 12.F})));
  EXPECT_TRUE(is_same(third, tensor({20.F, 24.F})));
}

TEST_F(Sessions, LetAnyThreadExtendTheGraphWhileItRuns) {
  std::vector<std::jthread> threads(4);
  for (int t = 0; t < 4; ++t) {
    threads[t] = std::jthread([&, t] {
      const Graph scope = graph.scope("thread" + std::to_string(t));
      for (int i = 0; i < 100; ++i) {
        const Variable offset =
            scope.variable(std::to_string(i), scalar(static_cast<float>(t + i)));
        EXPECT_EQ(session.run(feeds, total + offset).item<float>(), 14 + t + i);
      }
    });
  }
  threads.clear();
  EXPECT_EQ(graph.variables().size(), 400);
}

TEST_F(Sessions, ListTheOpsOfEachPlanWithTheirDevices) {
  session.run(feeds, exp(x));
  const std::vector<PlanInfo> plans = session.plans();
  ASSERT_EQ(plans.size(), 1);
  EXPECT_THAT(plans[0].ops, testing::ElementsAre(testing::AllOf(
                                testing::Field(&PlacedOp::op, testing::StartsWith("exp")),
                                testing::Field(&PlacedOp::device, Device::cpu()))));
}

TEST_F(Sessions, RefuseABadRequestAndGoOn) {
  EXPECT_FAILS(Errc::invalid_argument, "not of this session",
               session.run({}, Graph().constant(scalar(1))));
  EXPECT_FAILS(Errc::invalid_argument, "null", session.run({{x, Tensor()}}, total));
  EXPECT_FAILS(Errc::invalid_argument, "null", session.run(feeds, Value()));
  EXPECT_FAILS(Errc::invalid_argument, "max_in_flight",
               Session(runtime, graph, {.max_in_flight = 0}));
  EXPECT_TRUE(session.run({}, std::vector<Value>()).empty());
  EXPECT_EQ(session.run(feeds, total).item<float>(), 14);
}

}  // namespace
}  // namespace troupe::test
