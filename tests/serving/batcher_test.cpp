#include "tests/serving/models.hpp"

namespace troupe::test {
namespace {

/// Passes its operand on after some virtual time, and notes what it was given.
class SlowKernel final : public Op {
 public:
  SlowKernel(const Runtime& runtime, const std::chrono::nanoseconds& time,
             std::vector<Tensor>& seen)
      : runtime_(runtime), time_(time), seen_(seen) {}

  std::string_view name() const override { return "slow"; }
  TensorType infer(const Operands& in) const override { return in[0]; }
  Kernel prepare(const KernelSetup& /*setup*/) const override {
    return {.start = [this](const std::vector<Tensor>& in, const AsyncResult& result) {
      seen_.push_back(tensor(in[0].values<float>(), in[0].shape()));
      runtime_.async_sleep(
          time_, [result, x = seen_.back()](const std::exception_ptr&) { result.set_value(x); });
    }};
  }

 private:
  const Runtime& runtime_;
  const std::chrono::nanoseconds& time_;
  std::vector<Tensor>& seen_;
};

struct Batching : OnStage {
  /// `y = factor * x`, for rows of `width`. It fails on a row that starts with a large number.
  Predictor model(float factor, std::int64_t width = 4) {
    const Graph graph;
    const Value x = graph.input("x", f32, {any_dim, width});
    const Value slow = apply_op(std::make_shared<SlowKernel>(runtime, time, seen), {x});
    const Value factors = graph.constant(Tensor::full({f32, {factor < 0 ? 0 : 100}}, factor));
    return {runtime,
            Session(runtime, graph),
            {{{"x", x}}, {{"y", slow * gather(factors, cast(slice(slow, {{1, 0, 1}}), i64))}}}};
  }

  static Tensor filled(double value, const Shape& shape = {4}) {
    return Tensor::full({f32, shape}, value);
  }

  Outcome<NamedTensors> ask(const Batcher& batcher, double value, const Shape& shape = {4}) const {
    return batcher.async_run({{"x", filled(value, shape)}}, stage.capture());
  }

  /// The rows of each batch so far.
  std::vector<std::int64_t> batch_sizes() const {
    std::vector<std::int64_t> sizes(seen.size());
    std::ranges::transform(seen, sizes.begin(),
                           [](const Tensor& batch) { return batch.shape()[0]; });
    return sizes;
  }

  /// Starts a request, and leaves it running.
  Outcome<NamedTensors> occupy(const Batcher& batcher) const {
    auto running = ask(batcher, 0);
    stage.run_until_idle();
    return running;
  }

  std::chrono::nanoseconds time = 1s;
  std::vector<Tensor> seen;
};

using testing::ElementsAre;

STAGE_TEST(Batching, AddsNoDelayWhenIdle) {
  time = 3ms;
  const Batcher batcher(runtime, model(2), {.max_delay = 1h});
  EXPECT_TRUE(is_same(batcher.run({{"x", filled(3, {2, 4})}}).at("y"), filled(6, {2, 4})));
  EXPECT_EQ(stage.elapsed(), 3ms);
}

STAGE_TEST(Batching, OnlyTheOddRequestOfAWindowFails) {
  const Batcher batcher(runtime, model(2), {.max_in_flight = 1});
  auto first = occupy(batcher);
  auto answers = several(8, [&](int i) { return ask(batcher, i, {i == 5 ? 5 : 4}); });
  for (int i = 0; i < 8; ++i) {
    if (i != 5) {
      EXPECT_TRUE(is_same(answers[i].get().at("y"), filled(2 * i)));
    }
  }
  EXPECT_FAILS(Errc::shape_mismatch, "takes x: f32[?, 4], but was given f32[1, 5]",
               answers[5].get());
  EXPECT_THAT(batch_sizes(), ElementsAre(1, 7));
}

STAGE_TEST(Batching, ARequestThatFailsInTheModelFailsAlone) {
  const Batcher batcher(runtime, model(2), {.max_in_flight = 1});
  auto first = occupy(batcher);
  auto answers = several(3, [&](int i) { return ask(batcher, i == 1 ? 500 : i); });
  EXPECT_TRUE(is_same(answers[2].get().at("y"), filled(4)));
  EXPECT_TRUE(is_same(answers[0].get().at("y"), filled(0)));
  EXPECT_FAILS(Errc::invalid_argument, "500", answers[1].get());
  EXPECT_EQ(batcher.stats().failed, 1);
}

STAGE_TEST(Batching, CancelledAndExpiredRequestsEndOnTimeAndReachNoKernel) {
  const Batcher batcher(runtime, model(2), {.max_in_flight = 1});
  auto first = occupy(batcher);
  auto a = ask(batcher.within(10ms), 1);
  auto b = ask(batcher, 2);
  auto c = ask(batcher, 3);
  stage.advance(5ms);
  b.cancel();
  EXPECT_FAILS(Errc::cancelled, "", b.get());
  EXPECT_EQ(stage.elapsed(), 5ms);
  EXPECT_FAILS(Errc::deadline_exceeded, "batcher", a.get());
  EXPECT_EQ(stage.elapsed(), 10ms);
  EXPECT_TRUE(is_same(c.get().at("y"), filled(6)));
  ASSERT_EQ(seen.size(), 2);
  EXPECT_TRUE(is_same(seen[1], filled(3, {1, 4})));

  const BatcherStats stats = batcher.stats();
  EXPECT_THAT((std::array{stats.succeeded, stats.expired, stats.cancelled, stats.batches}),
              ElementsAre(2, 1, 1, 2));
  EXPECT_EQ(stats.latency.total, 3s);
  EXPECT_EQ(stats.latency.quantile(0.5), 1s);
  EXPECT_EQ(stats.latency.quantile(1), 2s);
}

STAGE_TEST(Batching, ADeadlineEndsARunningRequestAndFreesItsPlace) {
  const Batcher batcher(runtime, model(2), {.max_in_flight = 1});
  auto hurried = occupy(batcher.within(10ms));
  auto next = ask(batcher, 1);
  EXPECT_FAILS(Errc::deadline_exceeded, "", hurried.get());
  next.get();
  EXPECT_EQ(stage.elapsed(), 1010ms);
}

STAGE_TEST(Batching, ABatchStartsWhenItIsFullOrHasWaitedLongEnough) {
  const Batcher batcher(runtime, model(2), {.max_batch = 4, .max_delay = 5ms, .max_in_flight = 9});
  auto first = occupy(batcher);
  auto answers = several(3, [&](int i) { return ask(batcher, i, {2, 4}); });
  stage.advance(4ms);
  EXPECT_THAT(batch_sizes(), ElementsAre(1, 4));
  stage.advance(1ms);
  stage.run_until_idle();
  EXPECT_THAT(batch_sizes(), ElementsAre(1, 4, 2));
  EXPECT_TRUE(is_same(ask(batcher, 1, {9, 4}).get().at("y"), filled(2, {9, 4})));
  EXPECT_TRUE(is_same(answers[1].get().at("y"), filled(2, {2, 4})));
}

STAGE_TEST(Batching, JoinsOnlyRequestsWhoseOtherAxesAgree) {
  const Batcher batcher(runtime, model(2, any_dim), {.max_in_flight = 1});
  auto first = occupy(batcher);
  auto answers = several(5, [&](int i) { return ask(batcher, i, {2 + (i % 2)}); });
  for (int i = 0; i < 5; ++i)
    EXPECT_TRUE(is_same(answers[i].get().at("y"), filled(2 * i, {2 + (i % 2)})));
  EXPECT_THAT(batch_sizes(), ElementsAre(1, 3, 2));
}

STAGE_TEST(Batching, RefusesAtOnceWhatItHasNoRoomOrTimeFor) {
  const Batcher batcher(
      runtime, model(2),
      {.max_batch = 1, .max_in_flight = 1, .max_waiting = 3, .max_waiting_bytes = 100});
  for (int i = 0; i < 4; ++i) ask(batcher, 0).get();
  auto first = occupy(batcher);
  auto taken = ask(batcher.within(5s), 1);
  EXPECT_FAILS(Errc::overloaded, "too much for the deadline", ask(batcher.within(5s), 2).get());
  EXPECT_FAILS(Errc::overloaded, "16 bytes", ask(batcher, 2, {6, 4}).get());
  auto others = several(2, [&](int i) { return ask(batcher.within(1min), i); });
  EXPECT_FAILS(Errc::overloaded, "3 requests waiting", ask(batcher, 2).get());
  EXPECT_EQ(stage.elapsed(), 4s);
  EXPECT_EQ(batcher.stats().waiting, 3);
  batcher.stop();
  EXPECT_EQ(batcher.stats().succeeded, 8);
  EXPECT_EQ(batcher.stats().refused, 3);
}

STAGE_TEST(Batching, ASlowFirstBatchGetsNoRequestRefused) {
  const Batcher batcher(runtime, model(2), {.max_batch = 1, .max_in_flight = 1});
  ask(batcher, 0).get();
  time = 1ms;
  for (auto& answer : several(20, [&](int i) { return ask(batcher.within(1s), i); })) answer.get();
  EXPECT_EQ(batcher.stats().succeeded, 21);
}

STAGE_TEST(Batching, ASwapUnderLoadLosesNoRequestAndFreesTheOldVersion) {
  time = 3ms;
  const Batcher batcher(runtime, model(2), {.max_batch = 4});
  std::vector<Outcome<NamedTensors>> answers;
  std::optional<Outcome<void>> swapped;
  for (int i = 0; i < 30; ++i) {
    answers.push_back(ask(batcher, 1));
    if (i == 10) swapped = batcher.async_swap(model(3), stage.capture());
    stage.advance(500us);
  }
  swapped->get();
  std::vector<float> factors(answers.size());
  std::ranges::transform(answers, factors.begin(), [](auto& answer) {
    return answer.get().at("y").template values<float>()[0];
  });
  EXPECT_TRUE(std::ranges::is_sorted(factors));
  EXPECT_EQ(factors.front(), 2);
  EXPECT_EQ(factors.back(), 3);
  EXPECT_EQ(batcher.stats().version, 2);
  stage.run_until_idle();
  EXPECT_EQ(runtime.snapshot().find("session"), nullptr);
}

STAGE_TEST(Batching, AVersionThatFailsLeavesTheOldOneServing) {
  const Batcher batcher(runtime, model(2));
  ask(batcher, 1).get();
  EXPECT_FAILS(Errc::not_found, "none.onnx",
               Predictor::async_load(runtime, data_file("none.onnx"), {}, stage.capture()).get());
  EXPECT_FAILS(Errc::invalid_argument, "gather", batcher.swap(model(-1)));
  EXPECT_FAILS(Errc::invalid_argument, "null", batcher.swap({}));
  EXPECT_TRUE(is_same(ask(batcher, 1).get().at("y"), filled(2)));
  batcher.swap(model(5, 2));
  EXPECT_TRUE(is_same(ask(batcher, 1, {2}).get().at("y"), filled(5, {2})));
}

STAGE_TEST(Batching, ACancelledSwapHoldsUpNeitherTheNextOneNorAStop) {
  const Batcher batcher(runtime, model(2));
  ask(batcher, 1).get();
  time = 1h;
  auto swaps = several(2, [&](int) { return batcher.async_swap(model(3), stage.capture()); });
  stage.run_until_idle();
  swaps[1].cancel();
  swaps[0].cancel();
  for (auto& swap : swaps) EXPECT_FAILS(Errc::cancelled, "", swap.get());
  batcher.swap(model(5, 2));  // The sample does not fit it, so it has no trial.
  batcher.stop();
  EXPECT_LT(stage.elapsed(), 1h);
  EXPECT_EQ(batcher.stats().version, 2);
}

STAGE_TEST(Batching, StopDrains) {
  const Batcher batcher(runtime, model(2), {.max_batch = 2, .max_delay = 1h, .max_in_flight = 2});
  auto answers = several(7, [&](int i) { return ask(batcher, i); });
  auto stopped = batcher.async_stop(stage.capture());
  EXPECT_FAILS(Errc::closed, "stopped", ask(batcher, 1).get());
  stopped.get();
  EXPECT_EQ(batcher.stats().succeeded, 7);
  EXPECT_LE(stage.elapsed(), 3s);
}

STAGE_TEST(Batching, AStopOfTheRuntimeAnswersEveryRequest) {
  const Batcher batcher(runtime, model(2), {.max_batch = 2});
  auto answers = several(5, [&](int i) { return ask(batcher, i); });
  for (int steps = stage.choose(30); steps > 0 && stage.elapsed() == 0s; --steps) stage.yield();
  stage.stop_runtime();
  for (auto& answer : answers) EXPECT_TRUE(answer.is_done());
  EXPECT_FAILS(Errc::cancelled, "", batcher.run({{"x", filled(1)}}));
  EXPECT_FALSE(batcher.predictor());
}

struct Predicting : OnStage {};

STAGE_TEST(Predicting, NamesAnInputThatIsMissingOrDoesNotFit) {
  const Predictor predictor(runtime, onnx_case("while_loop"));
  const Tensor x = tensor({1.F, 2.F});
  EXPECT_FAILS(Errc::invalid_argument, "limit: f32[] was not given", predictor.run({{"x", x}}));
  EXPECT_FAILS(Errc::not_found, R"(no input "y". It has "x", "limit")", predictor.run({{"y", x}}));
  EXPECT_FAILS(Errc::type_mismatch, "given f64[]",
               predictor.run({{"x", x}, {"limit", scalar(1.)}}));
}

STAGE_TEST(Predicting, LoadsAModelFromAFile) {
  EXPECT_EQ(Predictor::load(runtime, data_file("onnx_cases/endless/model.onnx")).inputs().size(),
            2);
  EXPECT_FAILS(Errc::not_found, "none.onnx", Predictor::load(runtime, data_file("none.onnx")));
}

STAGE_TEST(Predicting, AnEndlessLoopCanBeCancelled) {
  const Predictor predictor(runtime, onnx_case("endless"));
  auto endless = predictor.async_run({{"x", scalar(1.F)}, {"go", scalar(true)}}, stage.capture());
  EXPECT_EQ(predictor.run({{"x", scalar(2.F)}, {"go", scalar(false)}}).at("y").item<float>(), 2);
  for (int steps = stage.choose(40); steps > 0; --steps) stage.step();
  endless.cancel();
  EXPECT_FAILS(Errc::cancelled, "", endless.get());
}

}  // namespace
}  // namespace troupe::test
