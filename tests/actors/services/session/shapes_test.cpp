#include "engine/graph/node.hpp"
#include "engine/ops/sizes.hpp"
#include "tests/support/actors.hpp"

// One plan, and one pool of memory, for every shape.
namespace troupe::test {
namespace {

struct AnyShape : OnStage {
  Feeds rows(std::int64_t count) const { return {{x, Tensor::full({f32, {count, 256}}, 1)}}; }

  Graph graph = Graph();
  Value x = graph.input("x", f32, {any_dim, 256});
  Value total = sum(cumsum(cumsum(x, 0), 1));  // Both running sums are in the arena.
  MemoryScope scope = runtime.memory().nest({.name = "model"});
};

LONG_STAGE_TEST(AnyShape, MemoryIsThatOfTheLargestRunAndNotOfAllShapes) {
  const Session session(runtime, graph, {.memory = scope});
  for (std::int64_t count = 1; count <= 100; ++count) session.run(rows(count), total);
  EXPECT_LE(scope.peak_bytes(), 1.26 * 2 * 100 * 1024);
  EXPECT_EQ(session.plans().size(), 1);
}

LONG_STAGE_TEST(AnyShape, PlansShareOnePoolOfMemory) {
  const Session session(runtime, graph, {.memory = scope});
  for (const Value& fetch : {total, total + 1, total + 2}) session.run(rows(100), fetch);
  EXPECT_LE(scope.peak_bytes(), 1.26 * 2 * 100 * 1024);
}

LONG_STAGE_TEST(AnyShape, AnIdleSessionGivesItsMemoryBackAndABusyOneKeepsIt) {
  const Session session(runtime, graph, {.memory = scope});
  for (int second = 0; second < 10; ++second) {
    session.run(rows(100), total);
    stage.advance(1s);
    EXPECT_GE(scope.live_bytes(), 2 * 100 * 1024);
  }
  stage.advance(4s);
  EXPECT_EQ(scope.live_bytes(), 0);
  session.run(rows(100), total);
  stage.advance(4s);
  EXPECT_EQ(scope.live_bytes(), 0);
}

LONG_STAGE_TEST(AnyShape, SmallResultsThatAreKeptDoNotHoldLargeBuffers) {
  const Session session(runtime, graph, {.memory = scope});
  const Value y = exp(x);
  std::vector<Tensor> kept;
  for (int i = 0; i < 50; ++i) {
    session.run(rows(100), y);
    kept.push_back(session.run(rows(1), y));
  }
  EXPECT_LT(scope.live_bytes(), 5 * 100 * 1024);
}

LONG_STAGE_TEST(AnyShape, WhatALargeRunLeftBehindCausesNoRefusal) {
  const Variable unread = graph.variable("unread", {f32, {60, 256}}, init::constant(1));
  const Variable held = graph.variable("held", {f32, {40, 256}}, init::constant(1));
  const auto step = [](const std::vector<Value>& /*state*/, const std::vector<Value>& row) {
    return Scanned{.outputs = {row[0] + 1}};
  };
  // Each needs memory that is not in the arena: for a first value, a stack, and a new version.
  for (const Value& fetch : {sum(unread), scan(step, {}, {x}).outputs[0], assign_add(held, 1)}) {
    const Session session(runtime, graph, {.memory = scope.nest({.max_bytes = 130 * 1024})});
    const Tensor old_version = session.run({}, held);
    session.run(rows(40), total);
    EXPECT_NO_THROW(session.run(rows(60), fetch));
  }
}

LONG_STAGE_TEST(AnyShape, ACompileThatRanOutOfMemoryKeepsNone) {
  Value y = x;
  for (int i = 0; i < 4; ++i) y = matmul(y, graph.constant(Tensor::full({f32, {256, 256}}, i)));
  const MemoryScope limited = scope.nest({.max_bytes = 600 * 1024});
  const Session session(runtime, graph, {.memory = limited});
  session.run(rows(1), total);
  EXPECT_FAILS(Errc::out_of_memory, "", session.run(rows(1), y));
  stage.run_until_idle();
  EXPECT_NO_THROW(session.run(rows(200), total));
}

LONG_STAGE_TEST(AnyShape, ALengthWrapsInI32AsAnyOtherIntegerDoes) {
  const Value large = detail::shape_of(x) * (std::int64_t{1} << 30);
  const std::vector<Tensor> got =
      Session(runtime, graph).run(rows(5), {large, cast(cast(large, i32), i64)});
  EXPECT_EQ(got[0].values<std::int64_t>()[0], std::int64_t{5} << 30);
  EXPECT_EQ(got[1].values<std::int64_t>()[0], std::int64_t{1} << 30);
}

TEST(AnyShapeOnThreads, ATinyPlanOutlivesFeedsThatItCannotBeBoundTo) {
  const Graph graph;
  const Value a = graph.input("a", f32, {any_dim});
  const Value b = graph.input("b", f32, {any_dim});
  const Value y = a + b;
  const Tensor two = tensor({1.F, 2.F});
  const Runtime runtime({.threads = 1});
  const Session session(runtime, graph);
  for (int round = 0; round < 20; ++round) {
    EXPECT_TRUE(is_same(session.run({{a, two}, {b, two}}, y), tensor({2.F, 4.F})));
    EXPECT_FAILS(Errc::shape_mismatch, "",
                 session.run({{a, two}, {b, tensor({1.F, 2.F, 3.F})}}, y));
    for (int other = 0; other < 4; ++other) session.run({{a, two}}, a * other);
    EXPECT_FAILS(Errc::shape_mismatch, "was fed", session.run({{a, scalar(1.F)}, {b, two}}, y));
  }
}

LONG_STAGE_TEST(AnyShape, AShapeErrorNamesTheInputsAndTheirAxes) {
  const Value mask = graph.input("mask", f32, {1, any_dim});
  const Session session(runtime, graph);
  Feeds feeds = rows(3);
  feeds.push_back({mask, Tensor::full({f32, {1, 2}}, 1)});
  EXPECT_FAILS(Errc::shape_mismatch, R"(axis 0 of "x" is 3, and axis 1 of "mask" is 2)",
               session.run(feeds, matmul(exp(mask), tanh(x))));
}

LONG_STAGE_TEST(AnyShape, AShapeMayDependOnWhatTheRunComputes) {
  const Value count = sum(cast(greater(x, 0), i64)) / 256;
  const Value numbered = detail::iota(count) * 2;
  for (const bool optimize : {true, false}) {
    const Session session(runtime, graph, {.optimize = optimize});
    EXPECT_TRUE(is_same(session.run(rows(3), numbered), tensor<std::int64_t>({0, 2, 4})));
    EXPECT_TRUE(is_same(session.run(rows(1), numbered), tensor<std::int64_t>({0})));
    EXPECT_EQ(session.run(rows(0), numbered).size(), 0);
  }
}

STAGE_TEST(AnyShape, CompilingYieldsToOtherRunsAndCanBeCancelled) {
  Value deep = x;
  for (int i = 0; i < 1500; ++i) deep = -deep;
  const Session session(runtime, graph);
  session.run(rows(1), total);
  const Outcome dropped = session.async_run(rows(1), deep, stage.capture());
  const Outcome second = session.async_run(rows(0), deep, stage.capture());
  for (int i = 0; i < 3; ++i) stage.step();
  EXPECT_EQ(session.plans().size(), 1);
  dropped.cancel();
  session.run(rows(1), total);
  stage.run_until_idle();
  EXPECT_EQ(dropped.error_code(), Errc::cancelled);
  EXPECT_EQ(second.get().size(), 0);
  EXPECT_EQ(session.plans().size(), 2);
}

LONG_STAGE_TEST(AnyShape, ARequestThatCannotBeCompiledEvictsNoPlan) {
  const Session session(runtime, graph, {.max_plans = 1});
  session.run(rows(1), total);
  EXPECT_FAILS(Errc::invalid_argument, "was not fed", session.run({}, total));
  EXPECT_EQ(session.plans().size(), 1);
}

LONG_STAGE_TEST(AnyShape, AGraphThatGivesUpItsWeightsHoldsEachOnceEvenWhileTheyArePacked) {
  constexpr std::int64_t layers = 8;
  constexpr std::int64_t layer_bytes = std::int64_t{256} * 256 * 4;
  Value y = x;
  for (int i = 0; i < layers; ++i) {
    const Tensor plain = scope.array(Tensor::full({f32, {256, 256}}, 1.0 / 256)).read();
    y = matmul(y, transpose(graph.constant(plain), {1, 0}));
  }
  graph.impl()->give_up_constants();
  const Session session(runtime, graph, {.memory = scope});
  EXPECT_TRUE(is_near(session.run(rows(1), y), rows(1)[0].tensor));
  EXPECT_LE(scope.peak_bytes(), (layers + 1) * layer_bytes);
}

}  // namespace
}  // namespace troupe::test
