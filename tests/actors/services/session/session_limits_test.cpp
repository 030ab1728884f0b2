#include <thread>

#include "tests/support/actors.hpp"

namespace troupe::test {
namespace {

struct Credits : OnStage {
  Outcome<Tensor> start(const Session& session, float value) {
    const Outcome call = session.async_run({{x, scalar(value)}}, held, stage.capture());
    stage.run_until_idle();
    return call;
  }

  void release(std::size_t run) {
    started.at(run).second.set_value(started[run].first);
    stage.run_until_idle();
  }

  Graph graph = Graph();
  Value x = graph.input("x", f32, {});
  std::vector<std::pair<Tensor, AsyncResult>> started;
  Value held = probe(x, {.start = [this](std::vector<Tensor> in, AsyncResult result) {
                       started.emplace_back(in[0], result);
                     }});
};

STAGE_TEST(Credits, BoundTheRunsInFlightAndTheLineBehindThem) {
  const Session session(runtime, graph, {.max_in_flight = 2, .max_waiting = 1});
  const std::vector calls{start(session, 0), start(session, 1), start(session, 2),
                          start(session, 3)};
  EXPECT_EQ(started.size(), 2);
  EXPECT_TRUE(is_error(calls[3].error(), Errc::overloaded, "2 runs in flight and 1 waiting"));

  release(1);
  EXPECT_FALSE(calls[0].is_done());
  EXPECT_EQ(calls[1].get().item<float>(), 1);
  release(2);
  EXPECT_EQ(calls[2].get().item<float>(), 2);
}

STAGE_TEST(Credits, AWorkerThatAwaitsIsNeverRefusedAndTakesNobodysPlace) {
  const Session session(runtime, graph, {.max_in_flight = 1, .max_waiting = 1});
  const Supervisor team(runtime, {.max_restarts = 0});
  for (int i = 0; i < 4; ++i) {
    team.start(std::to_string(i), [&](Worker) -> Task<> {
      const Feeds feeds{{x, scalar(1.F)}};
      co_await session.async_run(feeds, held);
    });
  }
  stage.run_until_idle();
  const Outcome first = start(session, 2);
  EXPECT_TRUE(is_error(start(session, 3).error(), Errc::overloaded));
  for (std::size_t run = 0; run < 5; ++run) release(run);
  team.join();
  EXPECT_EQ(first.get().item<float>(), 2);
}

STAGE_TEST(Credits, ARunCancelledInLineReachesNoKernel) {
  const Session session(runtime, graph, {.max_in_flight = 1});
  std::vector calls{start(session, 0), start(session, 1), start(session, 2)};
  calls[1].cancel();
  stage.run_until_idle();
  EXPECT_TRUE(is_error(calls[1].error(), Errc::cancelled));
  release(0);
  release(1);
  EXPECT_EQ(calls[2].get().item<float>(), 2);
  EXPECT_EQ(started.size(), 2);
}

STAGE_TEST(Credits, CancellingARunInFlightTellsItsOpAndFreesItsCredit) {
  const Session session(runtime, graph, {.max_in_flight = 1});
  std::vector calls{start(session, 0), start(session, 1)};
  calls[0].cancel();
  stage.run_until_idle();
  EXPECT_TRUE(is_error(calls[0].error(), Errc::cancelled));
  EXPECT_TRUE(started.at(0).second.stop_token().stop_requested());

  release(0);  // This late answer must not be taken for the next run's.
  EXPECT_FALSE(calls[1].is_done());
  release(1);
  EXPECT_EQ(calls[1].get().item<float>(), 1);
}

STAGE_TEST(Credits, StoppingCancelsEveryRun) {
  const Session session(runtime, graph, {.max_in_flight = 1});
  const std::vector calls{start(session, 0), start(session, 1)};
  stage.stop_runtime();
  for (const auto& call : calls) EXPECT_TRUE(is_error(call.error(), Errc::cancelled));
}

/// Records the rows of each operand that it is bound to.
struct BindCounter final : Op {
  std::string_view name() const override { return "bind_counter"; }
  TensorType infer(const Operands& /*in*/) const override { return {f32, {0}}; }
  Kernel prepare(const KernelSetup& setup) const override {
    rows.push_back(setup.in[0].shape[0]);
    return {.compute = [](const KernelCall&) {}};
  }
  mutable std::vector<std::int64_t> rows;
};

STAGE_TEST(Credits, ThePlanUsedLongestAgoIsDropped) {
  const auto op = std::make_shared<BindCounter>();
  std::vector<Value> fetches(4);
  for (const int size : {1, 2, 3})
    fetches[size] = apply_op(op, {graph.constant(Tensor::full({f32, {size}}, 0))});
  const Session session(runtime, graph, {.max_plans = 2});
  for (const int size : {1, 2, 1, 3, 1, 2}) session.run({}, fetches[size]);
  EXPECT_THAT(op->rows, testing::ElementsAre(1, 2, 3, 2));
}

STAGE_TEST(Credits, OnePlanServesEveryShapeAndShapesThatReturnStayBound) {
  const auto op = std::make_shared<BindCounter>();
  const Value rows = graph.input("rows", f32, {any_dim});
  const Value result = apply_op(op, {rows});
  const Session session(runtime, graph);
  for (const int size : {1, 1, 2, 1, 2, 1, 2, 3, 2})
    session.run({{rows, Tensor::full({f32, {size}}, 0)}}, result);
  EXPECT_THAT(op->rows, testing::ElementsAre(1, 2, 1, 3));
  EXPECT_EQ(session.plans().size(), 1);
}

/// The most kernel calls at one time, over overlapping runs of `branches` ops of `pieces` each.
int most_at_once(SessionOptions options, int branches, int pieces) {
  std::atomic<int> active = 0;
  std::atomic<int> most = 0;
  const auto compute = [&](const KernelCall& call) {
    const int now = ++active;
    for (int seen = most; seen < now && !most.compare_exchange_weak(seen, now);) {
    }
    for (int i = 0; i < 20; ++i) std::this_thread::yield();
    if (call.piece() == 0) call.output<float>()[0] = 1;
    --active;
  };
  const Value x = Graph().constant(scalar(0.F));
  std::vector<Value> fetches(branches);
  for (Value& fetch : fetches) fetch = probe(x, {.compute = compute, .pieces = pieces});
  Runtime runtime({.threads = 4});
  const Session session(runtime, x.graph(), options);
  std::vector<std::future<std::vector<Tensor>>> runs(50);
  for (auto& run : runs) run = session.async_run({}, fetches, asio::use_future);
  for (auto& run : runs) run.get();
  return most;
}

TEST(ConcurrencyLimits, BoundConcurrentOpsOverAllRuns) {
  EXPECT_EQ(most_at_once({.max_concurrent_ops = 1}, 8, 1), 1);
  EXPECT_LE(most_at_once({.max_concurrent_ops = 2}, 8, 1), 2);
}

TEST(ConcurrencyLimits, BoundTheThreadsOfOneOp) {
  EXPECT_EQ(most_at_once({.max_in_flight = 1, .threads_per_op = 1}, 1, 16), 1);
  EXPECT_LE(most_at_once({.max_in_flight = 1, .threads_per_op = 2}, 1, 16), 2);
}

}  // namespace
}  // namespace troupe::test
