#include "tests/support/actors.hpp"

namespace troupe::test {
namespace {

struct Variables : OnStage {
  float read(const Variable& variable) const { return store.read(variable).item<float>(); }

  Graph graph = Graph();
  Variable a = graph.variable("a", scalar(1.F));
  Variable b = graph.variable("b", scalar(2.F));
  VariableStore store{runtime, {.max_staleness = 1}};
  Session session{runtime, graph, {.variables = store}};
};

STAGE_TEST(Variables, AreInitialisedReadAssignedAndReset) {
  EXPECT_EQ(read(a), 1);
  store.assign(a, scalar(5.F));
  EXPECT_EQ(session.run({}, a + b).item<float>(), 7);
  store.initialize({a});
  EXPECT_EQ(read(a), 1);
  store.assign(b, scalar(5.F));
  store.async_initialize({b}, stage.capture()).get();
  EXPECT_EQ(read(b), 2);
}

STAGE_TEST(Variables, ARestoreGivesBackWhatASnapshotHeld) {
  const NamedTensors saved = store.async_snapshot({a, b}, stage.capture()).get();
  EXPECT_TRUE(is_same(saved, {{"a", scalar(1.F)}, {"b", scalar(2.F)}}));
  for (const Variable& variable : {a, b})
    store.async_assign(variable, scalar(9.F), stage.capture()).get();
  store.restore({a}, saved);
  EXPECT_EQ(store.async_read(a, stage.capture()).get().item<float>(), 1);
  EXPECT_EQ(read(b), 9);
  store.async_restore({b}, saved, stage.capture()).get();
  EXPECT_EQ(read(b), 2);
}

STAGE_TEST(Variables, AreSharedByNameThroughAStore) {
  const Variable twin = Graph().variable("a", scalar(0.F));
  store.assign(a, scalar(5.F));
  EXPECT_EQ(Session(runtime, twin.graph(), {.variables = store}).run({}, twin).item<float>(), 5);
  EXPECT_EQ(Session(runtime, graph).run({}, a).item<float>(), 1);
  EXPECT_FAILS(Errc::shape_mismatch, "\"a\"", store.read(Graph().variable("a", tensor({0.F}))));
}

STAGE_TEST(Variables, ARunSeesThemAsTheyWereBeforeItsOwnUpdates) {
  const std::vector<Tensor> results = session.run({}, {a, assign(a, b), assign(b, a)});
  EXPECT_EQ(results[0].item<float>(), 1);
  EXPECT_EQ(read(a), 2);
  EXPECT_EQ(read(b), 1);
}

STAGE_TEST(Variables, AreUpdatedInPlaceUnlessASnapshotIsHeld) {
  const Value increment = assign_add(a, 1);
  const NamedTensors snapshot = store.snapshot({a, b});
  session.run({}, increment);
  EXPECT_EQ(snapshot.at("a").item<float>(), 1);

  const std::byte* place = store.read(a).bytes().data();
  session.run({}, increment);
  EXPECT_EQ(store.read(a).bytes().data(), place);
  EXPECT_EQ(read(a), 3);
}

STAGE_TEST(Variables, DoNotChangeWhenARunOrARestoreFails) {
  const Value failing = tap(b, [] { throw std::runtime_error("broken"); });
  EXPECT_FAILS(Errc::failed, "broken", session.run({}, {assign_add(a, 1), failing}));
  EXPECT_FAILS(Errc::invalid_argument, "twice", session.run({}, {assign_add(a, 1), assign(a, b)}));
  EXPECT_FAILS(Errc::not_found, "\"b\"", store.restore({a, b}, {{"a", scalar(9.F)}}));
  EXPECT_FAILS(Errc::type_mismatch, "\"b\"",
               store.restore({a, b}, {{"a", scalar(9.F)}, {"b", scalar(9)}}));
  EXPECT_EQ(read(a), 1);
}

STAGE_TEST(Variables, AnUpdateFromTooOldASnapshotIsRefused) {
  const Value slow = probe(
      a, {.start = [&](std::vector<Tensor> in, AsyncResult result) {
        runtime.async_sleep(1s, [=](std::exception_ptr /*error*/) { result.set_value(in[0]); });
      }});
  const Value update = assign_add(a, slow);
  const auto calls = several(3, [&](int) {
    stage.advance(1ms);
    return session.async_run({}, update, stage.capture());
  });
  stage.advance(1s);
  EXPECT_EQ(calls[0].get().item<std::int64_t>(), 1);
  EXPECT_EQ(calls[1].get().item<std::int64_t>(), 2);
  EXPECT_TRUE(is_error(calls[2].error(), Errc::stale, "2 times"));
  EXPECT_EQ(read(a), 3);
}

TEST(VariablesUnderLoad, LoseNoUpdateAndShowNoHalfOfOne) {
  Runtime runtime({.threads = 4});
  const Graph graph;
  const Variable left = graph.variable("left", {f32, {100'000}}, init::constant(0));
  const Variable right = graph.variable("right", {f32, {3}}, init::constant(0));
  const Value step = optim::Optimizer(graph, {left, right}, optim::Sgd{.rate = 1})
                         .minimize(-sum(left) - sum(right));
  const std::vector<Value> fetches{max(abs(left - max(right))), step};
  const Session session(runtime, graph);
  std::vector<std::future<std::vector<Tensor>>> runs(300);
  for (auto& run : runs) run = session.async_run({}, fetches, asio::use_future);
  for (auto& run : runs) ASSERT_EQ(run.get()[0].item<float>(), 0);
  EXPECT_TRUE(is_same(session.variables().read(left), Tensor::full(left.type(), 300)));
}

}  // namespace
}  // namespace troupe::test
