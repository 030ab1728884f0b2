#include <cmath>

#include "tests/support/environments.hpp"

namespace troupe::test {
namespace {

using testing::ElementsAre;

struct Collectors : OnStage {
  Tensor first_action = scalar(std::int64_t{0});
};

/// An environment that answers every action with `step`, and stores the last action in `got`.
rl::EnvironmentSpec answering_with(
    const rl::Step& step, const std::shared_ptr<Tensor>& got = std::make_shared<Tensor>()) {
  struct Fixed final : Counting {
    Task<rl::Step> step(Tensor action) override {
      *got = std::move(action);
      co_return answer;
    }
    rl::Step answer;
    std::shared_ptr<Tensor> got;
  };
  rl::EnvironmentSpec spec = Counting::spec(100);
  spec.make = [=](const Worker&) {
    auto made = std::make_unique<Fixed>();
    made->answer = step;
    made->got = got;
    return made;
  };
  return spec;
}

LONG_STAGE_TEST(Collectors, ATransitionNeverCrossesAReset) {
  const rl::Trajectory steps = collected(runtime, Counting::spec(4), 1, 8, always(first_action));
  EXPECT_THAT(as_doubles(steps.observations), ElementsAre(0, 1, 2, 3, 0, 1, 2, 3));
  EXPECT_THAT(as_doubles(steps.next_observations), ElementsAre(1, 2, 3, 4, 1, 2, 3, 4));
  EXPECT_THAT(as_doubles(steps.truncated), ElementsAre(0, 0, 0, 1, 0, 0, 0, 1));
  EXPECT_THAT(as_doubles(steps.terminated), testing::Each(0));
  EXPECT_THAT(steps.episodes,
              ElementsAre(testing::FieldsAre(4, 4, 3), testing::FieldsAre(4, 4, 7)));
}

LONG_STAGE_TEST(Collectors, EpisodesSpanCallsButNotAFailure) {
  const rl::EnvironmentSpec spec =
      with_hook(Counting::spec(4), [](const Worker&, std::int64_t step) -> Task<> {
        if (step == 7) throw std::range_error("once");
        co_return;
      });
  std::vector<std::vector<double>> starts;
  const Supervisor team(runtime);
  team.start("w", [&](Worker self) -> Task<> {
    rl::Collector collector(self, spec, 1, 0);
    const rl::Policy policy = always(first_action);
    for (int call = 0; call < 5; ++call) {
      try {
        const rl::Trajectory steps = co_await collector.async_collect(3, policy);
        starts.push_back(as_doubles(steps.observations));
        for (const rl::Episode& episode : steps.episodes) EXPECT_EQ(episode.total_reward, 4);
      } catch (const std::range_error&) {
      }
    }
  });
  team.join();
  EXPECT_THAT(starts, ElementsAre(ElementsAre(0, 1, 2), ElementsAre(3, 0, 1), ElementsAre(0, 1, 2),
                                  ElementsAre(3, 0, 1)));
}

LONG_STAGE_TEST(Collectors, ClipActionsForTheEnvironmentAndKeepThemAsChosen) {
  const auto got = std::make_shared<Tensor>();
  rl::EnvironmentSpec spec = answering_with({tensor({0.F})}, got);
  spec.actions = rl::Box{{-1, 0}, {1, 5}};
  const rl::Trajectory steps = collected(runtime, spec, 2, 1, always(tensor({-3.F, 2.F})));
  EXPECT_TRUE(is_same(*got, tensor({-1.F, 2.F})));
  EXPECT_TRUE(is_same(steps.actions, tensor({-3.F, 2.F, -3.F, 2.F}, {1, 2, 2})));
}

LONG_STAGE_TEST(Collectors, NameWhatAnEnvironmentOrAPolicyGotWrong) {
  const auto play = [&](const rl::Step& step, const Tensor& action) {
    collected(runtime, answering_with(step), 1, 1, always(action));
  };
  EXPECT_FAILS(Errc::shape_mismatch, "observation is f32[2], not f32[1]",
               play({tensor({1.F, 2.F})}, first_action));
  EXPECT_FAILS(Errc::invalid_argument, "observations holds nan",
               play({tensor({std::nanf("")})}, first_action));
  EXPECT_FAILS(Errc::invalid_argument, "rewards holds inf",
               play({tensor({1.F}), 1e300}, first_action));
  EXPECT_FAILS(Errc::invalid_argument, "chose action 2",
               play({tensor({1.F})}, scalar(std::int64_t{2})));
  EXPECT_FAILS(Errc::type_mismatch, "f32[1], not i64[1]", play({tensor({1.F})}, scalar(0.F)));
  EXPECT_FAILS(Errc::invalid_argument, "make or make_vector",
               collected(runtime, {}, 1, 1, always(first_action)));
  EXPECT_FAILS(Errc::not_found, "CartPole-v1, Pendulum-v1", rl::builtin("CartPole"));
}

LONG_STAGE_TEST(Collectors, BuiltInEpisodesStartWithinTheirBoundsAsTheSeedSays) {
  const auto starts = [&](std::uint64_t seed) {
    return collected(runtime, rl::builtin("CartPole-v1"), 50, 1, always(first_action), seed)
        .observations.reshape({50, 4});
  };
  const std::vector<double> numbers = as_doubles(starts(1));
  EXPECT_NEAR(std::ranges::min(numbers), -0.048, 0.002);
  EXPECT_NEAR(std::ranges::max(numbers), 0.048, 0.002);
  EXPECT_TRUE(is_same(starts(1).rows(1, 50), starts(2).rows(0, 49)));

  const rl::Trajectory falls =
      collected(runtime, rl::builtin("CartPole-v1"), 1, 30, always(first_action));
  const Tensor second =
      falls.observations.rows(falls.episodes.at(0).length, falls.episodes[0].length + 1);
  EXPECT_FALSE(is_same(second, falls.observations.rows(0, 1)));
}

LONG_STAGE_TEST(Collectors, StepAVectorEnvironmentAndKeepThePolicysExtras) {
  // Two environments, in which each episode is one step that earns its action.
  struct Bandits final : rl::VectorEnvironment {
    Task<Tensor> reset(std::uint64_t /*seed*/) override { co_return tensor({0.F, 0.F}); }
    Task<rl::VectorStep> step(Tensor actions) override {
      const rl::VectorStep all{.observations = tensor({1.F, 1.F}),
                               .rewards = from_doubles(as_doubles(actions), {f32, {2}}),
                               .terminated = tensor({true, true}),
                               .truncated = tensor({false, false}),
                               .next_observations = tensor({9.F, 9.F})};
      co_return all;
    }
  };
  const rl::EnvironmentSpec spec{
      .observation = {f32, {}},
      .actions = rl::Discrete{3},
      .make_vector = [](const Worker&, std::int64_t) { return std::make_unique<Bandits>(); }};
  const rl::Policy policy = [](const Tensor& seen) {
    return Record{tensor<std::int64_t>({1, 2}), seen};
  };
  const rl::Trajectory steps = collected(runtime, spec, 2, 2, policy);
  EXPECT_TRUE(is_same(steps.observations, tensor({0.F, 0.F, 1.F, 1.F}, {2, 2})));
  EXPECT_TRUE(is_same(steps.rewards, tensor({1.F, 2.F, 1.F, 2.F}, {2, 2})));
  EXPECT_TRUE(is_same(steps.next_observations, Tensor::full({f32, {2, 2}}, 9)));
  EXPECT_TRUE(is_same(steps.extras.at(0), steps.observations));
  EXPECT_THAT(steps.episodes,
              ElementsAre(testing::FieldsAre(1, 1, 0), testing::FieldsAre(2, 1, 1),
                          testing::FieldsAre(1, 1, 2), testing::FieldsAre(2, 1, 3)));
}

TEST(BuiltInTasks, HaveGymnasiumsSpaces) {
  EXPECT_THAT(std::get<rl::Box>(rl::builtin("Pendulum-v1").actions),
              testing::FieldsAre(ElementsAre(-2), ElementsAre(2)));
  EXPECT_EQ(rl::builtin("CartPole-v1").observation, (TensorType{f32, {4}}));
  EXPECT_EQ(rl::builtin("Acrobot-v1").observation, (TensorType{f32, {6}}));
}

}  // namespace
}  // namespace troupe::test
