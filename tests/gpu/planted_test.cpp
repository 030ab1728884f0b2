#include "actors/core/supervision/service.hpp"
#include "actors/services/device/gpus.hpp"
#include "tests/support/devices.hpp"

// These tests intercept troupe's calls to the simulated GPU, to count them or to plant a bug.
namespace troupe::test {
namespace {

namespace gpu = kernels::device;
using gpu::Stream;
using kernels::Index;

struct Interception {
  std::optional<std::pair<Stream, Stream>> dropped_wait;
  bool frees_early = false;  ///< Frees a run's memory as soon as its download has been given.
  int launches = 0;          ///< Outside recordings.
  int recordings = 0;
  int replays = 0;
  int allocations = 0;
  int callbacks = 0;
  int pinned_blocks = 0;
  /// The steps of the stage in which a call that may block was made.
  std::vector<std::string> slow_steps{};
};

class InterceptingBackend final : public gpu::Backend {
 public:
  InterceptingBackend(std::unique_ptr<gpu::Backend> inner, Interception& log,
                      const testkit::Stage& stage)
      : inner_(std::move(inner)), log_(log), stage_(stage) {}

  void* allocate(Index bytes) override {
    ++log_.allocations;
    return *held_.insert(inner_->allocate(bytes)).first;
  }
  void free(void* memory) noexcept override {
    if (held_.erase(memory) > 0) inner_->free(memory);
  }
  void download(void* pinned, const void* from, Index bytes) override {
    inner_->download(pinned, from, bytes);
    if (log_.frees_early) free(*std::prev(held_.upper_bound(const_cast<void*>(from))));
  }
  void order(Stream earlier, Stream later) override {
    if (log_.dropped_wait != std::pair(earlier, later)) inner_->order(earlier, later);
  }
  void launch(const gpu::Kernel& kernel, const gpu::Arguments& arguments,
              const gpu::LibraryCall* call, void* workspace) override {
    ++log_.launches;
    inner_->launch(kernel, arguments, call, workspace);
  }
  std::unique_ptr<gpu::Recording> record(const std::function<void()>& launches) override {
    note_slow();
    ++log_.recordings;
    const int before = log_.launches;
    std::unique_ptr<gpu::Recording> recording = inner_->record(launches);
    log_.launches = before;
    return recording;
  }
  void replay(const gpu::Recording& recording) override {
    ++log_.replays;
    inner_->replay(recording);
  }
  void upload(void* to, const void* pinned, Index bytes) override {
    inner_->upload(to, pinned, bytes);
  }
  void notify(std::function<void(const char*)> done) noexcept override {
    ++log_.callbacks;
    inner_->notify(std::move(done));
  }
  void* allocate_pinned(Index bytes) override {
    note_slow();
    ++log_.pinned_blocks;
    return inner_->allocate_pinned(bytes);
  }
  void free_pinned(void* memory) noexcept override {
    note_slow();
    --log_.pinned_blocks;
    inner_->free_pinned(memory);
  }
  std::unique_ptr<gpu::LibraryCall> prepare(const gpu::Kernel& kernel) override {
    note_slow();
    return inner_->prepare(kernel);
  }
  void trim() noexcept override {
    note_slow();
    inner_->trim();
  }

 private:
  void note_slow() {
    const std::string history = stage_.history();
    log_.slow_steps.push_back(history.substr(history.rfind('\n', history.size() - 2)));
  }

  std::unique_ptr<gpu::Backend> inner_;
  Interception& log_;
  const testkit::Stage& stage_;
  std::set<void*> held_;
};

/// Steps of gradient descent, on a GPU whose calls are intercepted.
struct InterceptedDescent {
  struct Driver final : gpu::Driver {
    std::vector<gpu::Description> devices() const override { return inner->devices(); }
    std::unique_ptr<gpu::Backend> open(int index, bool allow_tf32) const override {
      return std::make_unique<InterceptingBackend>(inner->open(index, allow_tf32), *log, *stage);
    }

    std::shared_ptr<const gpu::Driver> inner;
    Interception* log = nullptr;
    const testkit::Stage* stage = nullptr;
  };

  static const Runtime& intercept(const testkit::Stage& stage, Interception& log) {
    auto& driver_override =
        detail::host_of(stage.runtime())->component<detail::Gpus>().driver_override;
    const auto driver = std::make_shared<Driver>();
    driver->inner = std::exchange(driver_override, driver);
    driver->log = &log;
    driver->stage = &stage;
    return stage.runtime();
  }

  InterceptedDescent(const testkit::Stage& stage, Interception& log, bool replay = true)
      : session(intercept(stage, log), graph, {.device = Device::cuda(), .replay = replay}) {}

  void run(int steps) const {
    for (int i = 0; i < steps; ++i) session.run(feeds, step);
  }

  Graph graph;
  Value x = graph.input("x", f32, {2, 2});
  Feeds feeds{{x, tensor({1.F, 2.F, 3.F, 4.F}, {2, 2})}};
  Variable w = graph.variable("w", tensor({1.F, 1.F}));
  Value loss = mean(square(matmul(x, w) - 1));
  std::vector<Value> step{
      loss, optim::Optimizer(graph.scope("sgd"), {w}, optim::Sgd{0.01}).minimize(loss)};
  Session session;
};

std::string failure_with(Interception log) {
  return failure_of([&](testkit::Stage& stage) { InterceptedDescent(stage, log).run(3); });
}

TEST(PlantedOnGpu, NothingIsFoundWhereNothingIsPlanted) {
  EXPECT_EQ(failure_with({}), "it passed");
}

TEST(PlantedOnGpu, AnEarlyFreeIsCaught) {
  EXPECT_THAT(failure_with({.frees_early = true}),
              testing::HasSubstr(
                  "On cuda:0, a free does not wait for a download that uses the same memory"));
}

TEST(PlantedOnGpu, EachMissingWaitIsCaught) {
  const auto without = [](Stream earlier, Stream later) {
    return failure_with({.dropped_wait = {{earlier, later}}});
  };
  EXPECT_THAT(without(Stream::upload, Stream::compute),
              testing::HasSubstr("a kernel does not wait for an upload"));
  EXPECT_THAT(without(Stream::compute, Stream::download),
              testing::HasSubstr("a download does not wait for"));
  EXPECT_THAT(without(Stream::compute, Stream::upload),
              testing::HasSubstr("an upload does not wait for an allocation"));
}

TEST(GpuLaunches, ASteadyStepIsOneReplayAndOneUpdateAndAllocatesNothing) {
  Interception log;
  const testkit::Stage stage;
  const InterceptedDescent descent(stage, log);
  descent.run(2);
  EXPECT_EQ(log.recordings, 1);
  log = {};
  descent.run(10);
  EXPECT_EQ(log.replays, 10);
  EXPECT_EQ(log.launches, 10);
  EXPECT_EQ(log.allocations + log.recordings + std::ssize(log.slow_steps), 0);
}

TEST(GpuLaunches, AVariableThatMovesIsNotReadWhereItWas) {
  const auto weights_after_moves = [](bool replay) {
    Interception log;
    const testkit::Stage stage;
    const InterceptedDescent descent(stage, log, replay);
    std::vector<Array> at_old_addresses;
    for (int round = 0; round < 12; ++round) {
      descent.run(3);
      descent.session.variables().assign(descent.w, descent.session.variables().read(descent.w));
      at_old_addresses.push_back(stage.runtime().memory(Device::cuda()).array(tensor({9.F, 9.F})));
    }
    // A session stops recording once its recordings keep being invalidated.
    EXPECT_THAT(log.recordings, replay ? testing::Matcher<int>(testing::Ge(1)) : testing::Eq(0));
    EXPECT_LT(log.recordings, 6);
    return as_doubles(descent.session.variables().read(descent.w));
  };
  EXPECT_EQ(weights_after_moves(true), weights_after_moves(false));
}

TEST(GpuLaunches, OpsOnArraysNeedNoWaitAndNoPinnedMemory) {
  Interception log;
  testkit::Stage stage;
  const MemoryScope scope = InterceptedDescent::intercept(stage, log).memory(Device::cuda());
  Array total = scope.array(scalar(0.F));
  for (int i = 0; i < 10; ++i) total = reshape(total + 1, {1});
  scope.settle();
  EXPECT_EQ(log.launches, 21);  // A fill for each number, and the additions.
  EXPECT_EQ(log.callbacks, 0);
  EXPECT_EQ(log.pinned_blocks, 0);
  EXPECT_EQ(scope.live_bytes(), 4);
  EXPECT_EQ(total.read().item<float>(), 10);
}

TEST(GpuLaunches, ALargeTransferLeavesNoPinnedMemoryBehind) {
  Interception log;
  testkit::Stage stage;
  const MemoryScope scope = InterceptedDescent::intercept(stage, log).memory(Device::cuda());
  for (const int mebibytes : {1, 65}) {
    const Array large = scope.array(Tensor::full({f64, {mebibytes << 17}}, 1));
    stage.run_until_idle();
    EXPECT_EQ(log.pinned_blocks, 1);  // Only the small transfer's block stays.
  }
}

TEST(GpuLaunches, CallsThatMayBlockAreMadeOutsideEveryActorsTurn) {
  Interception log;
  testkit::Stage stage;
  {
    const InterceptedDescent descent(stage, log);
    descent.run(3);
    descent.session.variables().read(descent.w);
    stage.runtime().memory(Device::cuda()).trim();
  }
  stage.stop_runtime();
  EXPECT_GT(log.slow_steps.size(), 5);
  EXPECT_THAT(log.slow_steps, testing::Each(testing::HasSubstr("(handler)")));
}

}  // namespace
}  // namespace troupe::test
