#include "tests/support/devices.hpp"
#include "tests/support/files.hpp"

namespace troupe::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

/// `total += x * x`, on a simulated GPU.
struct GpuRuns : OnStage {
  static constexpr Device gpu = Device::cuda();

  Feeds fed(float value) const { return {{x, tensor({value, value})}}; }
  float stored() const { return session.variables().read(total).values<float>()[0]; }

  Graph graph{GraphOptions()};
  Value x = graph.input("x", f32, {2});
  Variable total = graph.variable("total", tensor({0.F, 0.F}));
  Value seen = sum(total + x);
  Value add = assign_add(total, square(x));
  Session session{runtime, graph, {.device = gpu}};
};

STAGE_TEST(GpuRuns, AnOpWithNoKernelRunsOnTheCpuAndThePlanSaysSo) {
  int calls = 0;
  const Value doubled = x * 2;
  const Value y = tap(exp(tap(doubled, [&] { ++calls; }) * 0), [&] { ++calls; }) + doubled + total;
  for (int run = 1; run <= 3; ++run) {
    const std::vector<Tensor> got = session.run(fed(static_cast<float>(run)), {y, doubled, x});
    EXPECT_EQ(got[0].values<float>()[1], 1 + (2 * run));
    EXPECT_EQ(got[1].values<float>()[1], 2 * run);
  }
  EXPECT_EQ(calls, 6);
  std::vector<std::string> placed;
  const std::vector<PlacedOp> plan = session.plans().at(0).ops;
  placed.reserve(plan.size());
  for (const PlacedOp& op : plan)
    placed.push_back(op.op.substr(0, op.op.find(' ')) + " " + to_string(op.device));
  EXPECT_THAT(placed, ElementsAre("mul cuda:0", "probe cpu", "mul cuda:0", "exp cuda:0",
                                  "probe cpu", "add cuda:0", "add cuda:0"));
}

STAGE_TEST(GpuRuns, AnAsynchronousOpHoldsUpNothingThatIsIndependentOfIt) {
  std::optional<AsyncResult> receiver;
  const Value received = probe(x, {.start = [&](auto, AsyncResult result) { receiver = result; }});
  Tensor sent;
  const Value sender =
      probe(tap(x * 2, [] {}) * 3,
            {.start = [&](auto in, AsyncResult result) { result.set_value(sent = in[0]); }});
  const auto run = session.async_run(fed(1), {received + 1, sender}, stage.capture());
  stage.run_until([&] { return sent && receiver; });
  receiver->set_value(sent);
  EXPECT_EQ(run.get()[0].values<float>()[0], 7);
}

STAGE_TEST(GpuRuns, AFaultThatNoRunAwaitsIsFoundByTheNextAllocation) {
  const Array one = runtime.memory(gpu).array(scalar(1.F));
  stage.run_until_idle();
  stage.faults().fail_gpu("cuda:0");
  const Array lost = one + one;
  stage.run_until_idle();
  EXPECT_FAILS(Errc::unavailable, "cuda:0 has failed: an injected fault", Array(lost + one).read());
  stage.run_until_idle();
  EXPECT_THAT(events.lines, ElementsAre("device_failed cuda:0"));
}

STAGE_TEST(GpuRuns, ASnapshotCountsEachByteOnce) {
  const Array kept = runtime.memory(gpu).array(Tensor::full({u8, {1000}}, 1));
  session.run(fed(1), add);
  stage.run_until_idle();
  EXPECT_EQ(runtime.snapshot().bytes,
            runtime.memory().live_bytes() + runtime.memory(gpu).live_bytes());
}

STAGE_TEST(GpuRuns, OverlappingRunsEachSeeOneVersionAndCommitWhole) {
  const auto runs = several(6, [&](int) {
    stage.yield();
    return session.async_run(fed(1), {seen, total, add}, stage.capture());
  });
  std::set<std::int64_t> versions;
  for (const auto& run : runs) {
    const std::vector<Tensor>& got = run.get();
    EXPECT_EQ(got[0].item<float>(), 2 * (got[1].values<float>()[0] + 1));
    versions.insert(got[2].item<std::int64_t>());
  }
  EXPECT_THAT(versions, ElementsAre(1, 2, 3, 4, 5, 6));
  EXPECT_EQ(stored(), 6);
}

STAGE_TEST(GpuRuns, AFedUpdateIsNotOverwrittenByTheNextRunsUpload) {
  const Value direct = assign_add(total, x);
  for (const float value : {1.F, 10.F, 100.F}) session.run(fed(value), direct);
  EXPECT_EQ(stored(), 111);
}

STAGE_TEST(GpuRuns, VariablesSwapWithinOneUpdate) {
  const Variable other = graph.variable("other", tensor({5.F, 5.F}));
  const Value swap = assign({{total, other}, {other, total}});
  for (const float wanted : {5.F, 0.F, 5.F}) {
    session.run({}, swap);
    EXPECT_EQ(session.run(fed(0), seen).item<float>(), 2 * wanted);
  }
}

STAGE_TEST(GpuRuns, CopiesOverlapWithCompute) {
  session.run(fed(1), seen);
  const testkit::Fault busy = stage.faults().stall("(cuda:0 compute)");
  const auto first = session.async_run(fed(2), seen, stage.capture());
  const testkit::Fault uploads = stage.faults().delay("(cuda:0 upload)", 0ms);
  stage.run_until_idle();
  EXPECT_EQ(uploads.hits(), 1);
  EXPECT_FALSE(first.is_done());
  EXPECT_THAT(to_string(runtime.snapshot()), HasSubstr("the GPU"));
  // Nothing polls, and the CPU is free.
  EXPECT_FALSE(stage.run_until([&] { return stage.step(); }, 1s));
  EXPECT_EQ(Session(runtime, graph).run(fed(3), seen).item<float>(), 6);
  busy.lift();
  EXPECT_EQ(first.get().item<float>(), 4);
}

STAGE_TEST(GpuRuns, ACancelledRunChangesNothing) {
  int committed = 0;
  for (int i = 0; i < 4; ++i) {
    const auto run = session.async_run(fed(1), add, stage.capture());
    for (int steps = stage.choose(40); steps > 0; --steps) stage.step();
    run.cancel();
    stage.run_until([&] { return run.is_done(); });
    committed += run.succeeded() ? 1 : 0;
    EXPECT_TRUE(run.succeeded() || run.error_code() == Errc::cancelled);
  }
  EXPECT_EQ(stored(), committed);
}

STAGE_TEST(GpuRuns, StoppingAnswersEveryRunAndFreesTheDevice) {
  const MemoryScope memory = runtime.memory(gpu);
  const auto runs =
      several(4, [&](int) { return session.async_run(fed(1), add, stage.capture()); });
  const auto read = session.variables().async_read(total, stage.capture());
  for (int steps = stage.choose(150); steps > 0; --steps) stage.step();
  stage.stop_runtime();
  for (const auto& run : runs) EXPECT_TRUE(run.succeeded() || run.error_code() == Errc::cancelled);
  EXPECT_TRUE(read.is_done());
  EXPECT_EQ(memory.live_bytes(), 0);
  EXPECT_FAILS(Errc::cancelled, "", session.run(fed(1), seen));
}

STAGE_TEST(GpuRuns, AHungDeviceIsReportedAtShutdown) {
  session.run(fed(1), seen);
  const testkit::Fault hang = stage.faults().stall("(cuda:0 compute)");
  const Array late = runtime.memory(gpu).array(tensor({1.F}));
  stage.run_until_idle();
  const auto stopped = runtime.async_stop(stage.capture());
  stage.advance(1h);
  EXPECT_FALSE(stopped.is_done());
  EXPECT_THAT(events.lines, ElementsAre("overdue cuda:0"));
  hang.lift();
  stopped.get();
}

STAGE_TEST(GpuRuns, AFaultGoesToTheSupervisorAndFailsAllThatUsesTheDevice) {
  stage.faults().fail_gpu("cuda:0", testkit::nth(1 + stage.choose(8)));
  const Supervisor team(runtime, {.max_restarts = 1, .name = "team"});
  team.start("w", [&](Worker) -> Task<> {
    const Feeds feeds = fed(1);
    while (true) co_await session.async_run(feeds, add);
  });
  EXPECT_FAILS(Errc::unavailable,
               "device \"cuda:0\": it has failed, and what it held is lost: an injected fault",
               team.join());
  stage.run_until_idle();
  EXPECT_EQ(std::ranges::count(events.lines, "device_failed cuda:0"), 1);
  EXPECT_THAT(events.lines, testing::Contains("escalated team"));
  // The CPU goes on, from restored variables.
  session.variables().assign(total, tensor({3.F, 3.F}));
  EXPECT_EQ(
      Session(runtime, graph, {.variables = session.variables()}).run(fed(1), seen).item<float>(),
      8);
  EXPECT_FAILS(Errc::unavailable, "cuda:0", session.run(fed(1), seen));
}

TEST(GpuVariables, FollowTheSessionsThatShareThem) {
  const auto body = [](testkit::Stage& stage) {
    const Graph graph;
    const Variable count = graph.variable("count", scalar(0));
    const Value next = assign_add(count, 1);
    const VariableStore store(stage.runtime());
    const auto sessions = several(3, [&](int i) {
      return Session(stage.runtime(), graph,
                     {.device = i == 2 ? Device::cpu() : Device::cuda(i), .variables = store});
    });
    const auto runs = several(
        9, [&](int) { return sessions[stage.choose(3)].async_run({}, next, stage.capture()); });
    const auto early = store.async_read(count, stage.capture());
    const int seen = early.get().item<int>();
    for (const auto& run : runs) run.get();
    for (const Session& session : sessions) EXPECT_EQ(session.run({}, count * 2).item<int>(), 18);
    EXPECT_EQ(early.get().item<int>(), seen);
  };
  testkit::for_each_schedule(100, body, {.stage = {.gpus = 2}});
}

TEST(GpuQueue, ManyLongRunsNeverOverfillTheDriversQueue) {
  testkit::Stage stage;
  const Graph graph;
  const Value x = graph.input("x", i32, {});
  Value y = x;
  for (int i = 0; i < 200; ++i) y = y + 1;
  const Session session(stage.runtime(), graph, {.device = Device::cuda(), .replay = false});
  const auto start = [&](int i) { return session.async_run({{x, scalar(i)}}, y, stage.capture()); };
  for (const auto& run : several(8, start)) run.get();
  const testkit::Fault busy = stage.faults().stall("(cuda:0 compute)");
  const testkit::Fault issued = stage.faults().delay("(cuda:0 upload)", 0ms);
  const auto runs = several(8, start);
  stage.run_until_idle();
  EXPECT_EQ(issued.hits(), 2);
  busy.lift();
  for (int i = 0; i < 8; ++i) EXPECT_EQ(runs[i].get().item<int>(), i + 200);
}

TEST(Gpus, AreListedWithTheirNameAndMemory) {
  const testkit::Stage stage({.gpus = 1, .gpu_bytes = 1 << 20});
  const std::vector<GpuInfo> gpus = stage.runtime().gpus();
  ASSERT_EQ(gpus.size(), 1);
  EXPECT_EQ(gpus[0].device, Device::cuda(0));
  EXPECT_THAT(gpus[0].name, testing::ContainsRegex("[Ss]imulated"));
  EXPECT_EQ(gpus[0].bytes, 1 << 20);
}

TEST(Gpus, OneThatCannotBeHadIsRefusedWithTheReason) {
  const Graph graph;
  const testkit::Stage stage({.gpus = 2});
  EXPECT_EQ(stage.runtime().gpus().at(1).device, Device::cuda(1));
  EXPECT_FAILS(Errc::unavailable,
               "cuda:2 cannot be used: ", stage.runtime().memory(Device::cuda(2)));
  EXPECT_FAILS(Errc::invalid_argument, "from 0", stage.runtime().memory(Device::cuda(-1)));
  EXPECT_FAILS(
      Errc::invalid_argument, "its memory scope is of cuda:1",
      Session(stage.runtime(), graph, {.memory = stage.runtime().memory(Device::cuda(1))}));
}

TEST(Gpus, WithoutADriverNothingOfCudaIsLoaded) {
  const Runtime runtime({.threads = 1});
  if (std::filesystem::exists("/proc/driver/nvidia") || !runtime.gpus().empty())
    GTEST_SKIP() << "this machine has one";
  EXPECT_FAILS(Errc::unavailable, "cuda:0 cannot be used: this machine has no NVIDIA driver",
               Session(runtime, Graph(), {.device = Device::cuda()}));
  EXPECT_THAT(read_file("/proc/self/maps"),
              testing::Not(testing::ContainsRegex("libcu|troupe-cuda")));
}

}  // namespace
}  // namespace troupe::test
