#include <numeric>

#include "tests/actors/jobs/serving/batching.hpp"

namespace troupe::test {
namespace {

using testing::ElementsAre;

STAGE_TEST(Batching, JoinsNothingForAModelThatMixesItsRows) {
  const Value x = Graph().input("x", f32, {any_dim});
  const Predictor shares(runtime, Session(runtime, x.graph()), {{{"x", x}}, {{"y", x / sum(x)}}});
  const Batcher batcher(runtime, shares, {.max_in_flight = 1});
  for (auto& answer : several(8, [&](int i) { return ask(batcher, 1 << i, {2}); }))
    EXPECT_TRUE(is_same(answer.get().at("y"), filled(0.5, {2})));
  EXPECT_EQ(batcher.stats().batches, 8);
}

STAGE_TEST(Batching, JoinsAlongTheDeclaredAxis) {
  const Value x = Graph().input("x", f32, {any_dim, any_dim, 2});
  const Value slow = apply_op(std::make_shared<SlowKernel>(runtime, time, seen), {x});
  const Predictor over_time(runtime, Session(runtime, x.graph()),
                            {{{"x", x}}, {{"y", slow + sum(slow, 0)}}});
  const Batcher batcher(runtime, over_time, {.batch_axis = 1, .max_in_flight = 1});
  const std::vector<Shape> shapes{{3, 2, 2}, {3, 1, 2}, {4, 1, 2}, {3, 2}, {3, 4, 2}};
  const auto request = [&](int i) {
    return Tensor::generate<float>(shapes[i],
                                   [&](auto out) { std::iota(out.begin(), out.end(), 100 * i); });
  };
  auto first = ask(batcher, 0, {1, 1, 2});
  stage.run_until_idle();
  auto answers =
      several(5, [&](int i) { return batcher.async_run({{"x", request(i)}}, stage.capture()); });
  batcher.stop();
  ASSERT_EQ(seen.size(), 3);
  EXPECT_EQ(seen[1].shape(), Shape({3, 8, 2}));
  for (int i = 0; i < 5; ++i) {
    const Tensor alone =
        over_time.run({{"x", request(i).reshape(i == 3 ? Shape{3, 1, 2} : shapes[i])}}).at("y");
    EXPECT_TRUE(is_same(answers[i].get().at("y"), alone.reshape(shapes[i])));
  }
}

STAGE_TEST(Batching, RefusesAnAxisThatTheModelDoesNotLeaveOpen) {
  EXPECT_FAILS(Errc::invalid_argument, "x: f32[?, 4]",
               Batcher(runtime, model(2), {.batch_axis = 1}));
  EXPECT_FAILS(Errc::invalid_argument, "axis 2", Batcher(runtime, model(2), {.batch_axis = 2}));
  EXPECT_FAILS(Errc::invalid_argument, "-1", Batcher(runtime, model(2), {.batch_axis = -1}));
  const Value x = Graph().input("x", f32, {any_dim});
  const Predictor total(runtime, Session(runtime, x.graph()), {{{"x", x}}, {{"y", sum(x)}}});
  EXPECT_FAILS(Errc::invalid_argument, "y: f32[]", Batcher(runtime, total, {.batch_axis = 0}));
}

STAGE_TEST(Batching, AddsNoDelayWhenIdle) {
  time = 3ms;
  const Batcher batcher(runtime, model(2), {.batch_axis = 0, .max_delay = 1h});
  EXPECT_TRUE(is_same(batcher.run({{"x", filled(3, {2, 4})}}).at("y"), filled(6, {2, 4})));
  EXPECT_EQ(stage.elapsed(), 3ms);
}

STAGE_TEST(Batching, ARequestOfTheWrongShapeFailsAlone) {
  const Batcher batcher(runtime, model(2), {.batch_axis = 0, .max_in_flight = 1});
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
  const Batcher batcher(runtime, model(2), {.batch_axis = 0, .max_in_flight = 1});
  auto first = occupy(batcher);
  auto answers = several(3, [&](int i) { return ask(batcher, i == 1 ? 500 : i); });
  EXPECT_TRUE(is_same(answers[2].get().at("y"), filled(4)));
  EXPECT_TRUE(is_same(answers[0].get().at("y"), filled(0)));
  EXPECT_FAILS(Errc::invalid_argument, "500", answers[1].get());
  EXPECT_EQ(batcher.stats().failed, 1);
}

STAGE_TEST(Batching, CancelledAndExpiredRequestsEndOnTimeAndReachNoKernel) {
  const Batcher batcher(runtime, model(2), {.batch_axis = 0, .max_in_flight = 1});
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

STAGE_TEST(Batching, CountsRowsAndTimesWaitsAndRuns) {
  const Batcher batcher(runtime, model(2), {.batch_axis = 0, .max_in_flight = 1});
  auto first = occupy(batcher);
  for (auto& answer : several(2, [&](int i) { return ask(batcher, i, {3, 4}); })) answer.get();
  const BatcherStats stats = batcher.stats();
  EXPECT_EQ(stats.batches, 2);
  EXPECT_EQ(stats.batched_rows, 7);
  EXPECT_EQ(stats.waiting + stats.running, 0);
  // The first request starts at once. The other two wait a second for it, and then share a run.
  EXPECT_EQ(stats.wait_time.count, 3);
  EXPECT_EQ(stats.wait_time.total, 2s);
  EXPECT_EQ(stats.wait_time.buckets.at(0).count, 1);
  EXPECT_EQ(stats.run_time.count, 2);
  EXPECT_EQ(stats.run_time.total, 2s);
}

STAGE_TEST(Batching, ADeadlineEndsARunningRequestAndFreesItsPlace) {
  const Batcher batcher(runtime, model(2), {.batch_axis = 0, .max_in_flight = 1});
  auto hurried = occupy(batcher.within(10ms));
  auto next = ask(batcher, 1);
  EXPECT_FAILS(Errc::deadline_exceeded, "", hurried.get());
  next.get();
  EXPECT_EQ(stage.elapsed(), 1010ms);
}

STAGE_TEST(Batching, ABatchStartsWhenItIsFullOrHasWaitedLongEnough) {
  const Batcher batcher(runtime, model(2),
                        {.batch_axis = 0, .max_batch = 4, .max_delay = 5ms, .max_in_flight = 9});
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
  const Batcher batcher(runtime, model(2, any_dim), {.batch_axis = 0, .max_in_flight = 1});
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

STAGE_TEST(Batching, UnderLastingOverloadNoAcceptedRequestIsLateEvenAtAThirdOfTheSpeed) {
  const Batcher batcher(runtime, model(2), {.max_batch = 1, .max_in_flight = 1});
  for (int i = 0; i < 4; ++i) ask(batcher, 0).get();
  std::vector<Outcome<NamedTensors>> answers;
  for (int i = 0; i < 80; ++i) {
    if (i == 60) time = 3s;
    answers.push_back(ask(batcher.within(20s), 1));
    stage.advance(500ms);
  }
  batcher.stop();
  EXPECT_EQ(batcher.stats().expired, 0);
  EXPECT_GE(batcher.stats().succeeded, 4 + 35);  // The model was never idle.
}

STAGE_TEST(Batching, ANewBatcherCanStartFromTheEstimatesOfAnother) {
  const Batcher old(runtime, model(2), {.max_batch = 1, .max_in_flight = 1});
  for (int i = 0; i < 4; ++i) ask(old, 0).get();
  const Batcher batcher(runtime, model(3), {.max_batch = 1, .max_in_flight = 1});
  batcher.copy_estimates_from(old);
  stage.run_until_idle();
  auto first = occupy(batcher);
  auto taken = ask(batcher.within(5s), 1);
  EXPECT_FAILS(Errc::overloaded, "too much for the deadline", ask(batcher.within(5s), 2).get());
  EXPECT_TRUE(is_same(taken.get().at("y"), filled(3)));
}

STAGE_TEST(Batching, ARequestsTimeIsEstimatedFromThoseOfItsOwnSize) {
  const Batcher batcher(runtime, model(2, any_dim), {.max_in_flight = 1});
  const auto burst = [&](std::int64_t width) {
    const std::int64_t before = batcher.stats().refused;
    auto first = occupy(batcher);
    auto others = several(4, [&](int) { return ask(batcher.within(1s), 1, {width}); });
    stage.advance(1min);
    return batcher.stats().refused - before;
  };
  time = 10s;
  for (int i = 0; i < 4; ++i) ask(batcher, 0, {1000}).get();
  time = 10ms;
  EXPECT_EQ(burst(4), 0);
  EXPECT_EQ(burst(400), 0);  // In proportion to the small ones, each would take a second.
  EXPECT_EQ(burst(1000), 3);
  EXPECT_EQ(burst(5000), 3);
}

STAGE_TEST(Batching, ALongRunDoesNotGetShortRequestsRefused) {
  const Batcher batcher(runtime, model(2, any_dim), {.max_in_flight = 2});
  time = 10s;
  for (int i = 0; i < 4; ++i) ask(batcher, 0, {1000}).get();
  auto large = ask(batcher, 0, {1000});
  stage.run_until_idle();
  time = 10ms;
  for (auto& answer : several(12, [&](int i) { return ask(batcher.within(1s), i); })) answer.get();
  EXPECT_FALSE(large.is_done());
}

STAGE_TEST(Batching, AWorkerThatAwaitsIsMadeToWaitAndTakesNoRoom) {
  const Batcher batcher(runtime, model(2),
                        {.max_in_flight = 1, .max_waiting = 1, .max_waiting_bytes = 1});
  const Supervisor team(runtime);
  for (int i = 0; i < 6; ++i) {
    team.start("client" + std::to_string(i), [&, i](Worker) -> Task<> {
      const NamedTensors request{{"x", filled(i)}};
      const NamedTensors answer = co_await batcher.async_run(request);
      EXPECT_TRUE(is_same(answer.at("y"), filled(2 * i)));
    });
  }
  stage.run_until_idle();
  EXPECT_EQ(batcher.stats().waiting, 5);
  auto taken = ask(batcher, 1);
  EXPECT_FAILS(Errc::overloaded, "1 requests waiting", ask(batcher, 1).get());
  batcher.run({{"x", filled(1)}});
  team.join();
  EXPECT_EQ(batcher.stats().succeeded, 8);
}

STAGE_TEST(Batching, ShedsTheLoadOfCallersThatWaitIfAskedTo) {
  const Batcher batcher(runtime, model(2),
                        {.max_in_flight = 1, .max_waiting = 1, .shed_load = true});
  auto first = occupy(batcher);
  auto second = ask(batcher, 1);
  EXPECT_FAILS(Errc::overloaded, "1 requests waiting", batcher.run({{"x", filled(1)}}));
}

STAGE_TEST(Batching, ASlowFirstBatchDoesNotGetLaterRequestsRefused) {
  const Batcher batcher(runtime, model(2), {.max_batch = 1, .max_in_flight = 1});
  ask(batcher, 0).get();
  time = 1ms;
  for (auto& answer : several(20, [&](int i) { return ask(batcher.within(1s), i); })) answer.get();
  EXPECT_EQ(batcher.stats().succeeded, 21);
}

STAGE_TEST(Batching, StopDrains) {
  const Batcher batcher(runtime, model(2),
                        {.batch_axis = 0, .max_batch = 2, .max_delay = 1h, .max_in_flight = 2});
  auto answers = several(7, [&](int i) { return ask(batcher, i); });
  auto stopped = batcher.async_stop(stage.capture());
  EXPECT_FAILS(Errc::closed, "stopped", ask(batcher, 1).get());
  stopped.get();
  EXPECT_EQ(batcher.stats().succeeded, 7);
  EXPECT_LE(stage.elapsed(), 3s);
}

STAGE_TEST(Batching, AStopOfTheRuntimeAnswersEveryRequest) {
  const Batcher batcher(runtime, model(2), {.batch_axis = 0, .max_batch = 2});
  auto answers = several(5, [&](int i) { return ask(batcher, i); });
  for (int steps = stage.choose(30); steps > 0 && stage.elapsed() == 0s; --steps) stage.yield();
  stage.stop_runtime();
  for (auto& answer : answers) EXPECT_TRUE(answer.is_done());
  EXPECT_FAILS(Errc::cancelled, "", batcher.run({{"x", filled(1)}}));
  EXPECT_FALSE(batcher.predictor());
}

}  // namespace
}  // namespace troupe::test
