#include <thread>

#include "tests/support/actors.hpp"

namespace troupe::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

Tensor kilobytes(std::int64_t count) { return Tensor::full({f32, {count * 256}}, 1); }

struct MemoryScopes : OnStage {
  MemoryScope root = runtime.memory();
  MemoryScope outer = root.nest({.name = "outer", .max_bytes = 10 * 1024});
  MemoryScope inner = outer.nest({.name = "inner"});
};

STAGE_TEST(MemoryScopes, HaveTheDeviceAndThePathOfTheirParent) {
  EXPECT_EQ(inner.device(), Device::cpu());
  EXPECT_EQ(inner.path(), "cpu/outer/inner");
  EXPECT_EQ(runtime.memory(Device::cuda()).nest().device(), Device::cuda());
}

STAGE_TEST(MemoryScopes, ListTheirTensorsWithWhereTheyCameFrom) {
  const Array a = outer.array(kilobytes(1));
  const auto [b, line] = std::pair(Array(exp(inner.enter(a))), __LINE__);
  root.async_settle(stage.capture()).get();
  const std::vector<LiveTensor> listed = inner.tensors();
  ASSERT_EQ(listed.size(), 1);
  EXPECT_EQ(listed[0].type, (TensorType{f32, {256}}));
  EXPECT_EQ(listed[0].bytes, 1024);
  EXPECT_EQ(listed[0].origin, "exp (memory_test.cpp:" + std::to_string(line) + ")");
  EXPECT_EQ(listed[0].scope, "cpu/outer/inner");
  EXPECT_EQ(outer.tensors().size(), 2);
  EXPECT_EQ(root.live_bytes(), 2048);
}

STAGE_TEST(MemoryScopes, AResultJoinsItsInnermostOperandAcrossAwaits) {
  const Supervisor team(runtime);
  const MemoryScope other = root.nest();
  std::vector<Array> results;
  const Array weights = root.array(kilobytes(1));
  for (const MemoryScope& scope : {inner, other}) {
    team.start(scope.path(), [&, scope](Worker self) -> Task<> {
      const Array own = scope.array(kilobytes(1));
      co_await self.async_sleep(1s);
      results.emplace_back(weights * own);
    });
  }
  team.join();
  root.settle();
  EXPECT_EQ(inner.live_bytes(), 1024);
  EXPECT_EQ(inner.peak_bytes(), 2048);
  EXPECT_EQ(other.live_bytes(), 1024);
}

STAGE_TEST(MemoryScopes, ALimitCoversTheScopesInsideAndLiftsWhenMemoryIsFreed) {
  const Array big = inner.array(kilobytes(6));
  EXPECT_FAILS(Errc::out_of_memory, "\"cpu/outer\" holds 6144 and is limited to 10240",
               outer.array(kilobytes(5)));
  EXPECT_FAILS(Errc::out_of_memory, "exp", Array(exp(big)).read());
  inner.release_all();
  EXPECT_NO_THROW(outer.array(kilobytes(10)));
}

STAGE_TEST(MemoryScopes, ReleasingLeavesOpsInFlightAndTensorsThatWereReadWhole) {
  const Array a = inner.array(tensor({1.F, 2.F}));
  Tensor read = a.read();
  const Array kept = -(a * 3);
  outer.release_all_except({kept});
  EXPECT_TRUE(a.is_released());
  EXPECT_FAILS(Errc::released, "released by the memory scope \"cpu/outer/inner\"", a.read());
  EXPECT_FAILS(Errc::released, "memory_test.cpp", a + 1);
  EXPECT_THAT(as_doubles(kept.read()), ElementsAre(-3, -6));
  EXPECT_THAT(as_doubles(read), ElementsAre(1, 2));
  read = {};
  EXPECT_EQ(root.live_bytes(), 8);
}

STAGE_TEST(MemoryScopes, DroppingOneReleasesAllButWhatHasLeftIt) {
  Array left;
  Array stayed;
  EXPECT_FALSE(left);
  {
    const MemoryScope step = root.nest();
    stayed = step.array(scalar(2.F)) * 2;
    left = root.enter(stayed);
  }
  EXPECT_TRUE(stayed.is_released());
  EXPECT_EQ(left.read().item<float>(), 4);
  EXPECT_THAT(root.tensors(), ElementsAre(testing::Field(&LiveTensor::scope, "cpu")));
}

STAGE_TEST(MemoryScopes, CountASessionsVariablesAndTrimItsCache) {
  const Variable w = Graph().variable("w", {f32, {256}}, init::constant(1));
  const Value total = sum(exp(w)) + sum(sin(w));
  {
    const Session session(runtime, w.graph(), {.memory = inner});
    session.run({}, total);
    EXPECT_GT(inner.live_bytes(), 1024);
    root.trim();
    EXPECT_THAT(inner.tensors(), ElementsAre(testing::Field(&LiveTensor::origin, HasSubstr("w"))));
    EXPECT_FAILS(Errc::out_of_memory, "cpu/outer",
                 session.run({}, concat(std::vector<Value>(10, w), 0)));
    session.run({}, concat(std::vector<Value>(8, w), 0));
    EXPECT_NO_THROW(session.run({}, total));  // Only by dropping what the last run left for reuse.
  }
  stage.run_until_idle();
  EXPECT_EQ(root.live_bytes(), 0);
}

LONG_STAGE_TEST(MemoryScopes, ASubmitterThatNeverWaitsIsRefusedAndMemoryStaysBounded) {
  constexpr std::int64_t mebibyte = 1 << 20;
  const Value x = Graph().input("x", f32, {mebibyte / 4});
  const Value slow = probe(x, {.start = [&](std::vector<Tensor> in, AsyncResult result) {
                             runtime.async_sleep(1s, [=](auto) { result.set_value(in[0]); });
                           }});
  const Session session(runtime, x.graph(), {.max_in_flight = 8});
  const Feeds feeds{{x, kilobytes(1024)}};  // It is counted once for each run that holds it.
  int refused = 0;
  int finished = 0;
  std::int64_t most_held = 0;
  for (int run = 1; run <= 100'000; ++run) {
    session.async_run(feeds, slow, [&](const std::exception_ptr& error, const Tensor&) {
      ++(error ? refused : finished);
    });
    if (run % 1000 != 0) continue;
    most_held = std::max(most_held, runtime.snapshot().bytes);
    stage.advance(100ms);
  }
  stage.advance(1min);
  EXPECT_EQ(refused + finished, 100'000);
  EXPECT_THAT(finished, testing::AllOf(testing::Ge(80), testing::Le(120)));
  EXPECT_THAT(most_held, testing::AllOf(testing::Ge(8 * mebibyte), testing::Le(40 * mebibyte)));
}

TEST(MemoryScopesUnderLoad, CloseWhileAThousandThreadsRunsAreInFlight) {
  Runtime runtime({.threads = 2});
  const MemoryScope all = runtime.memory().nest();
  const Value x = Graph().input("x", f32, {4096});
  const Value doubled = x + x;
  std::future<Tensor> kept_run;
  Array kept_array;
  const Supervisor owner(runtime);
  {
    const Session session(owner, x.graph(), {.memory = all});
    for (int wave = 0; wave < 100; ++wave) {
      const MemoryScope scope = all.nest();
      std::vector<std::jthread> threads(10);
      for (int i = 0; i < 10; ++i) {
        threads[i] = std::jthread([&, scope, keeps = wave == 50 && i == 0] {
          std::future<Tensor> run =
              session.async_run({{x, kilobytes(16)}}, doubled, asio::use_future);
          const std::exception_ptr error = thrown_by([&] {
            const Array result = tanh(exp(scope.array(kilobytes(16))));
            if (keeps) kept_array = result;
          });
          EXPECT_TRUE(!error || is_error(error, Errc::released));
          if (keeps) kept_run = std::move(run);
        });
      }
      if (wave != 50) all.release_all();
    }
    EXPECT_THAT(as_doubles(kept_run.get()), testing::Each(2));
    EXPECT_FAILS(Errc::released, "memory scope", kept_array.read());
  }
  all.settle();
  owner.stop();
  // A dropped future's result goes with its handler, which may still be on its way.
  while (all.live_bytes() > 0) std::this_thread::yield();
  EXPECT_THAT(runtime.memory().tensors(), testing::IsEmpty());
}

}  // namespace
}  // namespace troupe::test
