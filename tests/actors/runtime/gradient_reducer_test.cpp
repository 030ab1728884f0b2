#include "actors/runtime/gradient_reducer.hpp"

#include "tests/support/ranks.hpp"

namespace troupe::test {
namespace {

/// One rank's reducer, for a gradient of one number that is fed.
struct ReducingRank {
  explicit ReducingRank(const Runtime& runtime)
      : session(runtime, graph),
        reducer(detail::Channel::next(*detail::host_of(runtime), "gradients").value(), graph,
                {gradient}, {gradient.type()}, {.purpose = "a test", .adder_parent = runtime}) {}

  void send(std::int64_t part, float value) const {
    Feeds feeds{{gradient, scalar(value)}};
    std::vector<Value> fetches;
    reducer.add_to_run(feeds, fetches, part);
    session.run(feeds, fetches);
  }

  Outcome<Tensor> total(const testkit::Stage& stage) const {
    return session.async_run(Feeds(), reducer.totals()[0], stage.capture());
  }

  Graph graph;
  Value gradient = graph.input("gradient", f32, {});
  Session session;
  detail::GradientReducer reducer;
};

struct GradientReducers : OnStage {
  StagedJob job{stage, 2};
  ReducingRank first{job[0].runtime};
  ReducingRank second{job[1].runtime};
};

STAGE_TEST(GradientReducers, CountEachPartOnceAndAllowARankWithNoPart) {
  first.reducer.begin_step(2);
  second.reducer.begin_step(0);
  first.send(0, 1);
  first.send(0, 100);
  first.send(1, 2);
  first.send(1, 100);
  EXPECT_EQ(first.total(stage).get().item<float>(), 3);
  EXPECT_EQ(second.total(stage).get().item<float>(), 3);
}

STAGE_TEST(GradientReducers, NeverGiveAStepTheTotalThatAnEarlierStepLeftUnread) {
  for (const ReducingRank* rank : {&first, &second}) {
    rank->reducer.begin_step(1);
    rank->send(0, 1);
  }
  if (stage.choose(2) == 1) stage.advance(1s);  // The old total comes before or after the new step.
  first.reducer.begin_step(1);
  first.send(0, 10);
  const Outcome<Tensor> total = first.total(stage);
  stage.advance(1s);
  EXPECT_FALSE(total.is_done());
  second.reducer.begin_step(1);
  second.send(0, 20);
  EXPECT_EQ(total.get().item<float>(), 30);
}

}  // namespace
}  // namespace troupe::test
