#include "engine/ops/builtin.hpp"
#include "tests/support/devices.hpp"

namespace troupe::test {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::Field;

/// A product with 64 KiB of weights, for any number of rows.
struct GpuLayer {
  Feeds rows(std::int64_t count) const { return {{x, Tensor::full({f32, {count, 128}}, 1)}}; }

  Graph graph;
  Value x = graph.input("x", f32, {any_dim, 128});
  Variable weights = graph.variable("weights", Tensor::full({f32, {128, 128}}, 1));
  Value y = max(matmul(x, weights));
};

using GpuMemory = OnDevice;

TEST_P(GpuMemory, AScopeListsLimitsAndTrimsASessions) {
  const GpuLayer layer;
  const MemoryScope scope = runtime.memory(device).nest({.name = "job", .max_bytes = 1 << 20});
  EXPECT_EQ(scope.device(), device);
  EXPECT_EQ(scope.path(), "cuda:0/job");
  const Session session(runtime, layer.graph, {.device = device, .memory = scope});
  EXPECT_EQ(session.run(layer.rows(600), layer.y).item<float>(), 128);
  EXPECT_THAT(
      scope.tensors(),
      Contains(AllOf(Field(&LiveTensor::origin, testing::StartsWith("weights")),
                     Field(&LiveTensor::bytes, 65536), Field(&LiveTensor::scope, "variables"))));
  EXPECT_THAT(runtime.memory().tensors(), Contains(Field(&LiveTensor::origin, "pinned memory")));
  // The first plan's idle memory is freed to make room for the second's.
  EXPECT_EQ(session.run(layer.rows(601), layer.y).item<float>(), 128);
  EXPECT_FAILS(Errc::out_of_memory, "limited to 1048576. Most is held as 65536 bytes for weights",
               session.run(layer.rows(2000), layer.y));
  EXPECT_EQ(session.run(layer.rows(1), layer.y).item<float>(), 128);
  EXPECT_GT(scope.live_bytes(), 65536);
  scope.trim();
  EXPECT_EQ(scope.live_bytes(), 65536);
  EXPECT_EQ(session.run(layer.rows(1), layer.y).item<float>(), 128);
}

TEST_P(GpuMemory, RunningOutFailsThatRunAloneAndSaysWhoHoldsWhat) {
  const GpuLayer layer;
  const Value huge = max(broadcast_to(layer.y, {runtime.gpus()[0].bytes}));
  const Session session(runtime, layer.graph, {.device = device});
  auto refused = session.async_run(layer.rows(1), huge, asio::use_future);
  auto other = session.async_run(layer.rows(1), layer.y, asio::use_future);
  const std::exception_ptr error = thrown_by([&] { refused.get(); });
  EXPECT_TRUE(is_error(error, Errc::out_of_memory, "cuda:0 has no room for the "));
  EXPECT_TRUE(is_error(error, Errc::out_of_memory, "65536 bytes for weights (memory_test.cpp:"));
  EXPECT_EQ(other.get().item<float>(), 128);
  EXPECT_EQ(session.run(layer.rows(2), layer.y).item<float>(), 128);
}

TEST_P(GpuMemory, PlansShareOneCopyOfAConstant) {
  const GpuLayer layer;
  const Value y = max(matmul(layer.x, layer.graph.constant(Tensor::full({f32, {128, 128}}, 2))));
  const Session session(runtime, layer.graph, {.device = device});
  for (const int rows : {1, 2, 3}) EXPECT_EQ(session.run(layer.rows(rows), y).item<float>(), 256);
  EXPECT_EQ(std::ranges::count(runtime.memory(device).tensors(), 65536, &LiveTensor::bytes), 1);
}

TEST_P(GpuMemory, ArraysAreReleasedWhileTheirOpsAreInFlight) {
  const MemoryScope scope = runtime.memory(device).nest({.max_bytes = 1 << 16});
  const Array ones = scope.array(Tensor::full({f32, {32, 32}}, 1));
  const Array kept = runtime.memory(device).enter(sum(tap(matmul(ones, ones), [] {})));
  scope.release_all();
  EXPECT_FAILS(Errc::released, "cuda:0/scope", ones.read());
  EXPECT_EQ(kept.read().item<float>(), 32 * 32 * 32);
  scope.settle();
  EXPECT_EQ(scope.live_bytes(), 0);
  EXPECT_FAILS(Errc::out_of_memory, "limited to 65536",
               scope.array(Tensor::full({f32, {1 << 15}}, 1)));
  EXPECT_FAILS(Errc::invalid_argument, "own runtime and device",
               kept + runtime.memory().array(scalar(1.F)));
  const Array row = scope.array(tensor({1.F, 2.F}));
  EXPECT_FAILS(Errc::invalid_argument, "index 2 is outside",
               Array(gather(row, scope.array(scalar(2))) + 1).read());
}

TEST_P(GpuMemory, AnOpOnTheHostLeavesOnlyItsResultOnTheGpu) {
  const MemoryScope scope = runtime.memory(device).nest();
  std::atomic<int> runs = 0;
  const Array full = tap(scope.array(tensor({1.F, 2.F})), [&] { ++runs; });
  const Array empty = tap(scope.array(Tensor::full({f32, {0}}, 1)), [&] { ++runs; });
  const Array answered =
      probe(full, {.start = [](auto in, const AsyncResult& result) { result.set_value(in[0]); }});
  scope.settle();
  EXPECT_EQ(runs, 2);
  EXPECT_EQ(scope.live_bytes(), 16);
  EXPECT_EQ(runtime.memory().live_bytes(), 0);
  EXPECT_THAT(Array(concat({full, empty, answered}, 0)).read(),
              tensor_eq(tensor({1.F, 2.F, 1.F, 2.F})));
}

TEST_P(GpuMemory, AnOpOnArraysThatExpandsStaysOnTheGpu) {
  struct Twice final : detail::Builtin {
    Twice() : Builtin("twice") {}
    TensorType infer(const Operands& in) const override { return in[0]; }
    Kernel prepare(const KernelSetup& /*setup*/) const override {
      throw std::logic_error("it ran on the CPU");
    }
    DeviceSupport device_support() const override { return DeviceSupport::expansion; }
    std::vector<Value> expand(const std::vector<Value>& in) const override {
      return {in[0] + in[0]};
    }
  };
  const Array twice = detail::make<Twice>({runtime.memory(device).array(tensor({1.F, 2.F}))});
  EXPECT_THAT(twice.read(), tensor_eq(tensor({2.F, 4.F})));
}

TEST_P(GpuMemory, ItsThreadEndsWithTheRuntime) {
  const GpuLayer layer;
  Session(runtime, layer.graph, {.device = device}).run(layer.rows(1), layer.y);
  EXPECT_EQ(live_threads("troupe-gpu").size(), 1);
  EXPECT_EQ(live_threads("troupe-file").size(), 0);
  runtime.stop();
  EXPECT_EQ(live_threads("troupe-gpu").size(), 0);
}

INSTANTIATE_ON_GPUS(GpuMemory);

TEST(GpuArrays, SurviveAReleaseOrAStopAtAnyStep) {
  testkit::for_each_schedule(200, [](testkit::Stage& stage) {
    const MemoryScope scope = stage.runtime().memory(Device::cuda()).nest();
    const Array x = scope.array(tensor({1.F, 2.F}));
    const auto read = Array(sum(gather(tap(x * 3, [] {}), scope.array(tensor({1, 1})))))
                          .async_read(stage.capture());
    for (int steps = stage.choose(120); steps > 0; --steps) stage.step();
    const bool stops = stage.choose(2) == 0;
    stops ? stage.stop_runtime() : scope.release_all();
    stage.run_until_idle();
    if (!stops || read.error_code() != Errc::cancelled) {
      EXPECT_EQ(read.get().item<float>(), 12);
    }
    EXPECT_EQ(scope.live_bytes(), 0);
  });
}

}  // namespace
}  // namespace troupe::test
