#include "tests/actors/jobs/serving/batching.hpp"

namespace troupe::test {
namespace {

struct Swapping : Batching {
  /// `y = function(x)`.
  Predictor formula(const std::function<Value(Value)>& function, const Shape& shape = {any_dim}) {
    const Value x = Graph().input("x", f32, shape);
    return {runtime, Session(runtime, x.graph()), {{{"x", x}}, {{"y", function(x)}}}};
  }

  static Value twice(const Value& x) { return x * 2; }
  static Value root(const Value& x) { return sqrt(x); }
};

STAGE_TEST(Swapping, ASwapUnderLoadLosesNoRequestAndFreesTheOldVersion) {
  time = 3ms;
  const Batcher batcher(runtime, model(2), {.batch_axis = 0, .max_batch = 4});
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
  EXPECT_TRUE(
      is_same(batcher.predictor().run({{"x", filled(1, {1, 4})}}).at("y"), filled(3, {1, 4})));
  stage.run_until_idle();
  EXPECT_EQ(runtime.snapshot().find("session"), nullptr);
}

STAGE_TEST(Swapping, AVersionThatFailsLeavesTheOldOneServing) {
  const Batcher batcher(runtime, model(2));
  ask(batcher, 1).get();
  EXPECT_FAILS(Errc::not_found, "none.onnx",
               Predictor::async_load(runtime, data_file("none.onnx"), {}, stage.capture()).get());
  EXPECT_FAILS(Errc::invalid_argument, "gather", batcher.swap(model(-1)));
  EXPECT_FAILS(Errc::invalid_argument, "null", batcher.swap({}));
  EXPECT_TRUE(is_same(ask(batcher, 1).get().at("y"), filled(2)));
  batcher.swap(model(5, 2), {.force = true});
  EXPECT_TRUE(is_same(ask(batcher, 1, {2}).get().at("y"), filled(5, {2})));
}

STAGE_TEST(Swapping, ACancelledSwapHoldsUpNeitherTheNextOneNorAStop) {
  const Batcher batcher(runtime, model(2));
  ask(batcher, 1).get();
  time = 1h;
  auto swaps = several(2, [&](int) { return batcher.async_swap(model(3), stage.capture()); });
  stage.run_until_idle();
  swaps[1].cancel();
  swaps[0].cancel();
  for (auto& swap : swaps) EXPECT_FAILS(Errc::cancelled, "", swap.get());
  batcher.swap(model(5), {.force = true});  // A forced swap does not run the slow model.
  batcher.stop();
  EXPECT_LT(stage.elapsed(), 1h);
  EXPECT_EQ(batcher.stats().version, 2);
}

STAGE_TEST(Swapping, RefusesOtherInputsOrOutputsUnlessForced) {
  const Graph graph;
  const Value x = graph.input("x", f32, {any_dim, 4});
  const Value wide = graph.input("wide", f32, {any_dim, 5});
  const Value one = graph.input("one", f32, {1, 4});
  const Value whole = graph.input("whole", i32, {any_dim, 4});
  const Session session(runtime, graph);
  const Predictor first(runtime, session, {{{"x", x}}, {{"y", x}}});
  const std::vector<std::pair<Signature, std::string>> others{
      {{{{"x", wide}}, {{"y", wide}}}, "takes x: f32[?, 5] in place of x: f32[?, 4]"},
      {{{{"x", one}}, {{"y", one}}}, "takes x: f32[1, 4]"},
      {{{{"x", whole}}, {{"y", cast(whole, f32)}}}, "takes x: i32"},
      {{{{"z", x}}, {{"y", x}}}, "does not take x"},
      {{{{"x", x}, {"mask", one}}, {{"y", x * one}}}, "also needs mask"},
      {{{{"x", x}}, {{"z", x}}}, "does not give y"},
      {{{{"x", x}}, {{"y", cast(x, f64)}}}, "gives y: f64"},
      {{{{"x", x}}, {{"y", slice(x, {{1, 0, 2}})}}}, "gives y: f32[?, 2]"}};
  for (const auto& [signature, reason] : others) {
    const Batcher batcher(runtime, first);
    const Predictor next(runtime, session, signature);
    EXPECT_FAILS(Errc::invalid_argument, reason, batcher.swap(next));
    EXPECT_TRUE(is_same(ask(batcher, 1).get().at("y"), filled(1)));
    batcher.async_swap(next, {.force = true}, stage.capture()).get();
    EXPECT_EQ(batcher.stats().version, 2);
  }

  const Batcher batcher(runtime, first);
  batcher.swap({runtime, session, {{{"x", x}}, {{"y", x}, {"z", x * 2}}}});
  ask(batcher, 1).get();
  EXPECT_FAILS(Errc::invalid_argument, "one example",
               batcher.swap({runtime, session, {{{"x", x}}, {{"y", x}, {"z", x}, {"s", sum(x)}}}}));
}

STAGE_TEST(Swapping, TakesAModelThatLeavesMoreOpenIfItsAnswersFit) {
  const Batcher batcher(runtime, formula(twice, {2}));
  ask(batcher, 1, {2}).get();
  EXPECT_FAILS(Errc::invalid_argument, "gives y: f32[4]",
               batcher.swap(formula([](const Value& x) { return concat({x, x}, 0); })));
  batcher.swap(formula(root));
  EXPECT_TRUE(is_same(ask(batcher, 9, {3}).get().at("y"), filled(3, {3})));
}

STAGE_TEST(Swapping, RefusesNanOrInfinityOnlyInPlaceOfANumber) {
  const Batcher batcher(runtime, formula(root));
  batcher.run({{"x", tensor({-1.F, 4.F})}});
  EXPECT_FAILS(Errc::invalid_argument, "NaN",
               batcher.swap(formula([](const Value& x) { return sqrt(x * -1); })));
  EXPECT_FAILS(Errc::invalid_argument, "infinity",
               batcher.swap(formula([](const Value& x) { return x / (x - 4); })));
  batcher.swap(formula([](const Value& x) { return sqrt(x) * 2; }));
  EXPECT_EQ(batcher.stats().version, 2);
}

STAGE_TEST(Swapping, TriesMoreThanTheFirstRequestAndForgetsThemAfterAForcedSwap) {
  const Batcher batcher(runtime, formula(twice));
  for (const double value : {1, -1, 1}) ask(batcher, value).get();
  EXPECT_FAILS(Errc::invalid_argument, "NaN", batcher.swap(formula(root)));
  batcher.swap(formula(root), {.force = true});
  batcher.swap(formula(root));
  EXPECT_EQ(batcher.stats().version, 3);
}

STAGE_TEST(Swapping, WaitsForAFirstAnswerToTryTheNewVersionOn) {
  const Batcher batcher(runtime, model(2));
  auto running = occupy(batcher);
  EXPECT_FAILS(Errc::invalid_argument, "NaN", batcher.swap(model(std::nanf(""))));
  EXPECT_TRUE(is_same(running.get().at("y"), filled(0)));
}

TEST(SwappingUnderLoad, TriesRecentRequestsOfAnySize) {
  const Runtime runtime({.threads = 1});
  const Value x = Graph().input("x", f32, {any_dim});
  const Session session(runtime, x.graph());
  const Predictor same(runtime, session, {{{"x", x}}, {{"y", x}}});
  const Predictor root(runtime, session, {{{"x", x}}, {{"y", sqrt(x)}}});
  const Batcher busy(runtime, same);
  for (int i = 0; i < 200; ++i) busy.run({{"x", tensor({i < 100 ? 1.F : -1.F})}});
  EXPECT_FAILS(Errc::invalid_argument, "NaN", busy.swap(root));
  const Batcher large(runtime, same);
  large.run({{"x", Tensor::full({f32, {1'100'000}}, -1)}});
  EXPECT_FAILS(Errc::invalid_argument, "NaN", large.swap(root));
}

}  // namespace
}  // namespace troupe::test
