#include <cmath>
#include <random>
#include <thread>

#include "tests/support/actors.hpp"

namespace troupe::test {
namespace {

using testing::ElementsAre;

struct Arrays : OnStage {
  MemoryScope memory = runtime.memory();
  Array x = memory.array(tensor({1.F, 2.F, 3.F}));
};

STAGE_TEST(Arrays, AnOpChecksAtTheCallAndComputesLater) {
  int runs = 0;
  const Array y = tap(x * 2, [&] { ++runs; });
  EXPECT_EQ(y.shape(), Shape{3});
  EXPECT_EQ(runs, 0);
  EXPECT_FAILS(Errc::shape_mismatch, "array_test.cpp", y + memory.array(tensor({1.F, 2.F})));
  EXPECT_THAT(as_doubles(y.read()), ElementsAre(2, 4, 6));
  EXPECT_THAT(as_doubles(y.read()), ElementsAre(2, 4, 6));
  EXPECT_EQ(runs, 1);
}

STAGE_TEST(Arrays, AnErrorTravelsWithTheValueAndSpoilsNoOther) {
  const Array broken = gather(x, memory.array(tensor({7})), 0);
  const Array later = exp(broken + x);
  const std::exception_ptr error = thrown_by([&] { later.read(); });
  EXPECT_TRUE(is_error(error, Errc::invalid_argument, "gather"));
  EXPECT_TRUE(is_error(error, Errc::invalid_argument, "array_test.cpp"));
  EXPECT_EQ(Array(sum(x)).read().item<float>(), 6);
}

STAGE_TEST(Arrays, AnInvalidKernelFailsItsResultAndNamesItsOpOnce) {
  const Array invalid = probe(x, {});
  const std::exception_ptr error = thrown_by([&] { Array(-invalid).read(); });
  ASSERT_TRUE(is_error(error, Errc::invalid_argument, "needs either compute or start"));
  try {
    std::rethrow_exception(error);
  } catch (const Error& thrown) {
    EXPECT_THAT(thrown.subject(), testing::HasSubstr("probe"));
    EXPECT_THAT(thrown.message(), testing::Not(testing::HasSubstr("probe")));
  }
}

STAGE_TEST(Arrays, AFinishedOpKeepsNeitherItsKernelNorItsScratchMemory) {
  const auto captured = std::make_shared<int>();
  const auto fill = [captured](const KernelCall& call) {
    std::ranges::fill(call.output<float>(), 7.F);
  };
  const Array y = -probe(x, {.compute = fill, .scratch_bytes = 4096});
  memory.settle();
  EXPECT_THAT(as_doubles(y.read()), testing::Each(-7));
  EXPECT_EQ(captured.use_count(), 2);  // The other copy is that of `fill`.
  EXPECT_GT(memory.peak_bytes(), 4096);
  EXPECT_EQ(memory.live_bytes(), 24);
}

STAGE_TEST(Arrays, DoNotMixWithGraphsOrOtherRuntimes) {
  const Value symbolic = Graph().constant(scalar(1.F));
  EXPECT_FAILS(Errc::invalid_argument, "graph", x + symbolic);
  EXPECT_FAILS(Errc::invalid_argument, "not an array", Array(symbolic));
  EXPECT_FAILS(Errc::invalid_argument, "need no session", Session(runtime, x.graph()));
  const Runtime other({.threads = 1});
  EXPECT_FAILS(Errc::invalid_argument, "", x + other.memory().array(scalar(1.F)));
}

STAGE_TEST(Arrays, HaveGradientsOfAnyOrderOnATape) {
  const Tape tape;
  const Array w = tape.watch(x);
  const Array slope = gradients(sum(w * w * w * x), std::vector{w})[0];
  EXPECT_THAT(as_doubles(slope.read()), ElementsAre(3, 24, 81));
  EXPECT_THAT(as_doubles(Array(gradients(sum(slope), {w})[0]).read()), ElementsAre(6, 24, 54));
}

STAGE_TEST(Arrays, AGradientWithNoTapeIsAnErrorAndNotZero) {
  EXPECT_FAILS(Errc::no_gradient, "Tape", gradients(sum(x * x), {x}));
  const Tape tape;
  const Array w = tape.watch(x);
  EXPECT_FAILS(Errc::no_gradient, "Tape", gradients(sum(w * x), {x}));
  EXPECT_FAILS(Errc::invalid_argument, "different tapes", w + Tape().watch(x));
}

LONG_STAGE_TEST(Arrays, KeepNoHistoryOnceTheirTapeHasGone) {
  for (int step = 0; step < 100; ++step) {
    const Tape tape;
    const Array w = tape.watch(x);
    x = w - gradients(sum(square(w)), {w})[0] * 0.25;
  }
  memory.settle();
  EXPECT_EQ(memory.live_bytes(), 12);
  EXPECT_FLOAT_EQ(x.read().values<float>()[0], std::ldexp(1.F, -100));
}

STAGE_TEST(Arrays, AnAsynchronousOpIsAwaitedAndIsStoppedWithTheRuntime) {
  std::vector<AsyncResult> answers;
  const Kernel held{.start = [&](auto, AsyncResult answer) { answers.push_back(answer); }};
  const auto reads =
      several(3, [&](int) { return Array(-probe(x, held)).async_read(stage.capture()); });
  stage.run_until_idle();
  answers.at(0).set_value(tensor({4.F, 5.F, 6.F}));
  reads[1].cancel();
  stage.run_until_idle();
  EXPECT_THAT(as_doubles(reads[0].get()), ElementsAre(-4, -5, -6));
  EXPECT_TRUE(is_error(reads[1].error(), Errc::cancelled));
  EXPECT_FALSE(reads[2].is_done());

  stage.stop_runtime();
  EXPECT_TRUE(answers.at(2).stop_token().stop_requested());
  EXPECT_TRUE(is_error(reads[2].error(), Errc::cancelled));
  EXPECT_FAILS(Errc::cancelled, "", memory.array(scalar(1.F)));
}

TEST(ArraysInFlight, AreBoundedOnAPlainThreadAndInAWorker) {
  for (const int threads : {1, 3}) {
    Runtime runtime({.threads = threads, .max_array_ops = 8});
    const auto count_to_2000 = [&] {
      const auto computed = std::make_shared<std::atomic<int>>();
      Array total = runtime.memory().array(scalar(0.F));
      for (int called = 1; called <= 2000; ++called) {
        total = tap(total + 1, [computed] { ++*computed; });
        EXPECT_LE(called - *computed, 8);
      }
      return total;
    };
    EXPECT_EQ(count_to_2000().read().item<float>(), 2000);
    const Supervisor team(runtime, {.max_restarts = 0});
    for (const char* name : {"a", "b", "c"}) {
      team.start(name, [&](Worker /*self*/) -> Task<> {
        const Tensor total = co_await count_to_2000().async_read();
        EXPECT_EQ(total.item<float>(), 2000);
      });
    }
    team.join();
  }
}

TEST(ArraysInFlight, AWorkerOnTheOnlyThreadFinishesAnOpThatHasYielded) {
  constexpr int pieces = 16;
  Runtime runtime({.threads = 1, .max_array_ops = 2});
  const Supervisor team(runtime, {.max_restarts = 0});
  std::atomic<int> computed = 0;
  team.start("w", [&](Worker self) -> Task<> {
    const auto count = [&](const KernelCall& call) {
      call.output<float>()[0] = static_cast<float>(++computed);
    };
    Array x = probe(runtime.memory().array(scalar(0.F)),
                    {.compute = count, .pieces = pieces, .cost = 1e9});
    while (computed == 0) co_await self.async_yield();
    EXPECT_LT(computed, pieces);
    for (int i = 0; i < 4; ++i) x = -x;
    EXPECT_EQ(computed, pieces);
    const Tensor result = co_await x.async_read();
    EXPECT_EQ(result.item<float>(), pieces);
  });
  team.join();
}

TEST(ArraysInFlight, AreRefusedWhereWaitingCouldNeverEnd) {
  std::vector<AsyncResult> answers;
  Runtime runtime({.threads = 1, .max_array_ops = 4});
  const Supervisor team(runtime, {.max_restarts = 0});
  team.start("w", [&](Worker /*self*/) -> Task<> {
    Array x = probe(runtime.memory().array(scalar(0.F)),
                    {.start = [&](auto, AsyncResult answer) { answers.push_back(answer); }});
    for (int i = 0; i < 4; ++i) x = -x;
    co_return;
  });
  EXPECT_FAILS(Errc::overloaded, "Await a read", team.join());
}

TEST(ArraysInFlight, HeavyOpsSplitOverThreadsGiveTheInterpretersBits) {
  std::mt19937 random(1);
  const Tensor a = random_tensor(random, {f32, {300, 200}});
  const auto compute = [](const Value& x) {
    return softmax(matmul(x, x, {.transpose_b = true}) + sum(exp(x)), -1);
  };
  const Tensor wanted = evaluate(compute(Graph().constant(a)));
  const Runtime runtime({.threads = 3});
  const Array shared = runtime.memory().array(a);
  std::vector<std::jthread> callers(3);
  for (std::jthread& caller : callers) {
    caller = std::jthread([&] {
      for (int i = 0; i < 5; ++i) EXPECT_TRUE(is_same(Array(compute(shared)).read(), wanted));
    });
  }
}

}  // namespace
}  // namespace troupe::test
