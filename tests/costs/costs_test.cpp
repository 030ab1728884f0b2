#include <gtest/gtest.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <thread>

#include <troupe/troupe.hpp>

#include "tests/costs/allocations.hpp"
#include "tests/support/files.hpp"

// These tests count allocations and wake-ups, so that a loss of speed shows without a clock.
namespace troupe::test {
namespace {

constexpr int calls = 2000;

/// The mean costs of one call, after a warm-up.
struct Costs {
  double allocations = 0;
  double sleeps = 0;  // Each ends in a wake-up.
};

class Meter {
 public:
  Costs per_call(int count) const {
    return {static_cast<double>(allocations_so_far() - allocations_) / count,
            static_cast<double>(sleeps_so_far() - sleeps_) / count};
  }

 private:
  static std::int64_t sleeps_so_far() {
    rusage usage{};
    ::getrusage(RUSAGE_SELF, &usage);
    return usage.ru_nvcsw;
  }

  std::int64_t allocations_ = allocations_so_far();
  std::int64_t sleeps_ = sleeps_so_far();
};

/// The median of several rounds. A thread allocates as it starts and when it first runs a plan, and
/// on a busy machine either may come in any round.
template <class Call>
Costs costs_of(int count, Call call) {
  std::array<Costs, 9> rounds;
  for (Costs& round : rounds) {
    const Meter meter;
    for (int i = 0; i < count; ++i) call();
    round = meter.per_call(count);
  }
  const auto median = [&](double Costs::* figure) {
    std::ranges::sort(rounds, {}, figure);
    return rounds[rounds.size() / 2].*figure;
  };
  return {median(&Costs::allocations), median(&Costs::sleeps)};
}

/// The costs of `co_await call()` in a worker.
template <class Call>
Costs awaited_costs_of(const Runtime& runtime, Call call) {
  Costs costs;
  const Supervisor team(runtime);
  team.start("caller", [&](Worker /*self*/) -> Task<> {
    for (int i = 0; i < 5; ++i) co_await call();
    const Meter meter;
    for (int i = 0; i < calls; ++i) co_await call();
    costs = meter.per_call(calls);
  });
  team.join();
  return costs;
}

struct Dot {
  Value x = Graph().input("x", f32, {3});
  Value dot = sum(x * x);
  Feeds feeds{{x, tensor({1.F, 2.F, 3.F})}};
};

TEST(Costs, TheMeterSeesAnAllocationAndASleep) {
  EXPECT_EQ(costs_of(10, [] { scalar(1.F); }).allocations, 1);
  EXPECT_GT(costs_of(100, [] { std::thread([] {}).join(); }).sleeps, 0.02);
}

TEST(Costs, ASteadyTrainingStepAllocatesNothing) {
  const Graph graph;
  const Value x = graph.input("x", f32, {any_dim, 12, 12, 16});
  const Value labels = graph.input("labels", i64, {any_dim});
  const Value maps = max_pool2d(relu(nn::Conv2d(graph.scope("conv"), 16, 32, {3, 3})(x)));
  const Value loss =
      cross_entropy(nn::Dense(graph.scope("dense"), 800, 100)(flatten(maps)), labels);
  const Value step =
      optim::Optimizer(graph.scope("adam"), graph.trainable_variables(), optim::Adam{})
          .minimize(loss);
  const Feeds feeds{{x, Tensor::full({f32, {32, 12, 12, 16}}, 1)},
                    {labels, Tensor::full({i64, {32}}, 3)}};
  const std::vector fetches{loss, step};
  for (const int threads : {1, 2}) {
    const Runtime runtime({.threads = threads});
    const Session session(runtime, graph);
    EXPECT_EQ(costs_of(20, [&] { session.run(feeds, step); }).allocations, 0);
    EXPECT_EQ(costs_of(20, [&] { session.run(feeds, fetches); }).allocations, 1);  // The vector.
  }
}

TEST(Costs, AShapeThatWasNeverSeenAllocatesNothingIfItIsNotTheLargest) {
  const Graph graph;
  const Value x = graph.input("x", f32, {any_dim, 8, any_dim, 16});
  const Value maps = max_pool2d(relu(nn::Conv2d(graph.scope("conv"), 16, 32, {3, 3})(x)));
  const Value rows = concat({mean(maps, 2), slice(max(maps, 2), {{1, 1}})}, 1);
  const Value y = softmax(gelu(nn::LayerNorm(graph.scope("norm"), 32)(transpose(rows, {1, 0, 2}))));
  const Value step =
      optim::Optimizer(graph.scope("adam"), graph.trainable_variables(), optim::Adam{})
          .minimize(mean(square(y)));
  std::vector<Feeds> feeds;
  feeds.reserve(54);
  for (std::int64_t i = 0; i < 54; ++i)
    feeds.push_back({{x, Tensor::full({f32, {8 - (i % 8), 8, 60 - i, 16}}, 1)}});
  for (const int threads : {1, 2}) {
    for (const Value& fetch : {y, step}) {
      const Runtime runtime({.threads = threads});
      const Session session(runtime, graph);
      auto next = feeds.begin();
      EXPECT_EQ(costs_of(6, [&] { session.run(*next++, fetch); }).allocations, 0);
    }
  }
}

TEST(Costs, TrainingThroughLoopsAllocatesNothingAsTheirLengthsVary) {
  using Values = std::vector<Value>;
  const Graph graph;
  const Value xs = graph.input("xs", f32, {any_dim, any_dim, 8});
  const nn::Dense dense(graph.scope("dense"), 8, 8);
  const auto refined = [&](const Value& x) {
    const auto once = [&](const Values& state) {
      return Values{state[0] + 1, tanh(dense(state[1]))};
    };
    return while_loop([](const Values& state) { return less(state[0], 5); }, once,
                      {graph.constant(scalar(0)), x})[1];
  };
  const auto step = [&](const Values& state, const Values& rows) {
    const Values next = cond(
        greater(sum(rows[0]), 0), [&] { return Values{refined(state[0] + rows[0])}; },
        [&] { return state; });
    return Scanned{next, next};
  };
  const Value update =
      optim::Optimizer(graph.scope("adam"), graph.trainable_variables(), optim::Adam{})
          .minimize(mean(square(scan(step, {mean(xs, 0)}, {xs}).outputs[0])));
  std::vector<Feeds> batches;
  for (const int steps : {7, 2, 5, 3})
    batches.push_back({{xs, Tensor::full({f32, {steps, 1 + (steps % 4), 8}}, steps - 2.5)}});
  for (const int threads : {1, 2}) {
    const Runtime runtime({.threads = threads});
    const Session session(runtime, graph);
    const auto epoch = [&] {
      for (const Feeds& batch : batches) session.run(batch, update);
    };
    EXPECT_EQ(costs_of(2, epoch).allocations, 0);
  }
}

TEST(Costs, ABlockingCallAllocatesNothingAndWakesNobody) {
  const Runtime runtime({.threads = 2});
  const Dot model;
  Value chain = model.x;
  for (int i = 0; i < 300; ++i) chain = chain + model.x;
  const Session session(runtime, model.x.graph());
  for (const Value& fetch : {model.dot, chain}) {
    const Costs costs = costs_of(calls, [&] { session.run(model.feeds, fetch); });
    EXPECT_EQ(costs.allocations, 0);
    EXPECT_LT(costs.sleeps, 0.02);
  }
}

// An await allocates its completion, and Asio reuses the rest.
TEST(Costs, AWorkerThatIsAnsweredAtOnceWakesNobody) {
  const Scratch scratch;
  const Runtime runtime({.threads = 1});
  const Dot model;
  const Session session(runtime, model.x.graph());
  const Costs run =
      awaited_costs_of(runtime, [&] { return session.async_run(model.feeds, model.dot); });
  EXPECT_LT(run.allocations, 2.5);  // And the copy of the feeds.
  EXPECT_LT(run.sleeps, 0.02);
  const std::vector fetches{model.dot};
  const Costs borrowing = awaited_costs_of(
      runtime, [&] { return session.async_run(std::cref(model.feeds), std::cref(fetches)); });
  EXPECT_LT(borrowing.allocations, 2.5);  // And the vector of results.

  const Queue queue(runtime, {.capacity = std::int64_t{2} * calls});
  const Costs push = awaited_costs_of(runtime, [&] { return queue.async_push({}); });
  const Costs pop = awaited_costs_of(runtime, [&] { return queue.async_pop(); });
  EXPECT_LT(push.allocations + pop.allocations, 2.9);
  EXPECT_LT(push.sleeps + pop.sleeps, 0.02);

  const SummaryWriter writer(runtime, scratch / "logs");
  const Costs log = awaited_costs_of(runtime, [&] { return writer.async_scalar("loss", 1, 0); });
  EXPECT_LT(log.allocations, 2.5);  // And the record.
  EXPECT_LT(log.sleeps, 0.02);
}

}  // namespace
}  // namespace troupe::test
