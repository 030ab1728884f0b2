#include <set>

#include "actors/jobs/rl/transition_buffer.hpp"
#include "tests/support/environments.hpp"
#include "tests/support/files.hpp"

namespace troupe::test {
namespace {

using testing::ElementsAre;

struct OffPolicy : OnStage {
  /// Each distinct transition that `buffer` gives: observation, rewards, discount and next.
  static std::set<std::array<double, 4>> transitions_in(const detail::TransitionBuffer& buffer,
                                                        int n_steps) {
    const auto drawn = buffer.sample(500, n_steps, 0.5, {1, 2});
    std::set<std::array<double, 4>> all;
    for (std::size_t i = 0; i < 500; ++i) {
      all.insert({drawn.observations.values<float>()[i], drawn.rewards.values<float>()[i],
                  drawn.discounts.values<float>()[i], drawn.next_observations.values<float>()[i]});
    }
    return all;
  }
  Checkpoint newest() const {
    return *CheckpointDirectory(runtime, scratch / "checkpoints").load_latest().checkpoint;
  }

  Scratch scratch;
  Tensor first_action = scalar(std::int64_t{0});
};

LONG_STAGE_TEST(OffPolicy, ReturnsOfSeveralStepsEndWithTheEpisodeOrTheRollout) {
  using Row = std::array<double, 4>;
  const rl::EnvironmentSpec spec = Counting::spec(4);
  rl::Trajectory steps = collected(runtime, spec, 2, 6, always(first_action));
  detail::TransitionBuffer cut(spec, 100);
  cut.add(steps);
  EXPECT_THAT(transitions_in(cut, 1), ElementsAre(Row{0, 1, 0.5, 1}, Row{1, 1, 0.5, 2},
                                                  Row{2, 1, 0.5, 3}, Row{3, 1, 0.5, 4}));
  // The rollout ends two steps into the second episode.
  EXPECT_THAT(transitions_in(cut, 3),
              ElementsAre(Row{0, 1.5, 0.25, 2}, Row{0, 1.75, 0.125, 3}, Row{1, 1, 0.5, 2},
                          Row{1, 1.75, 0.125, 4}, Row{2, 1.5, 0.25, 4}, Row{3, 1, 0.5, 4}));
  std::swap(steps.terminated, steps.truncated);
  detail::TransitionBuffer ended(spec, 100);
  ended.add(steps);
  EXPECT_THAT(transitions_in(ended, 3),
              testing::IsSupersetOf({Row{1, 1.75, 0, 4}, Row{2, 1.5, 0, 4}, Row{3, 1, 0, 4}}));
}

LONG_STAGE_TEST(OffPolicy, AFullBufferKeepsWholeTransitionsAndItsSnapshotsDoNotChange) {
  const rl::EnvironmentSpec spec = Counting::spec(1000);
  detail::TransitionBuffer buffer(spec, 13);
  buffer.add(collected(runtime, spec, 1, 20, always(first_action)));
  const auto before = transitions_in(buffer, 1);
  EXPECT_EQ(before.size(), 12);
  for (const auto& [observation, reward, discount, next] : before) EXPECT_EQ(next, observation + 1);

  NamedTensors saved = buffer.save();
  buffer.add(collected(runtime, spec, 1, 7, always(first_action)));
  EXPECT_NE(transitions_in(buffer, 1), before);
  detail::TransitionBuffer restored(spec, 50);
  NamedTensors cut_short = saved;
  restored.restore(saved);
  EXPECT_EQ(transitions_in(restored, 1), before);

  cut_short.erase("replay/1/observations");
  EXPECT_FAILS(Errc::bad_format, "leads to no observation", restored.restore(cut_short));
}

LONG_STAGE_TEST(OffPolicy, UpdatesFollowTheStepsAndAResumedRunLearnsOnFromItsReplay) {
  const auto run_to = [&](std::int64_t steps, const std::filesystem::path& logdir) {
    const SmallAgent small(
        runtime, Counting::spec(5),
        {.algorithm =
             rl::Dqn{.replay = {.minibatch = 4, .learning_starts = 10, .updates_per_step = 0.375}},
         .workers = 2,
         .rollout_steps = 4,
         .max_steps = steps,
         .logdir = logdir});
    const rl::AgentStatus status = small.agent.run();
    EXPECT_EQ(status.dropped, 0);
    return small.variables().at("optimizer/q/steps").item<std::int64_t>();
  };
  const auto stored_steps = [&] {
    std::int64_t steps = 0;
    for (const auto& [name, value] : newest().tensors) {
      if (name.ends_with("/ahead"))
        steps += value.size() - std::ranges::count(as_doubles(value), 0);
    }
    return steps;
  };
  EXPECT_EQ(run_to(8, scratch.path()), 0);
  EXPECT_EQ(run_to(20, scratch.path()), 3);  // It does not wait for another 10 steps.
  EXPECT_EQ(stored_steps(), 20);
  EXPECT_EQ(run_to(44, scratch.path()), 12);
  EXPECT_EQ(stored_steps(), 44);
  EXPECT_EQ(run_to(44, {}), 12);
}

LONG_STAGE_TEST(OffPolicy, TargetsStartFromTheWeightsThatAHookHasSet) {
  std::optional<SmallAgent> small;
  const Tensor bias = tensor({5.F, -5.F});
  const auto set_bias = [&](const rl::AgentStatus&) {
    return small->agent.session().variables().async_assign(
        small->graph.find_variable("action_values/output/bias"), bias);
  };
  small.emplace(runtime, Counting::spec(5),
                rl::AgentOptions{.algorithm = rl::Dqn{.replay = {.learning_starts = 0}},
                                 .workers = 1,
                                 .rollout_steps = 4,
                                 .max_steps = 4,
                                 .on_start = set_bias});
  small->agent.run();
  EXPECT_TRUE(is_same(small->variables().at("agent/target/action_values/output/bias"), bias));
}

LONG_STAGE_TEST(OffPolicy, RefuseWhatTheyCannotLearn) {
  const rl::EnvironmentSpec pendulum = rl::builtin("Pendulum-v1");
  const auto make = [&](const rl::Algorithm& algorithm, rl::Heads heads,
                        bool is_recurrent = false) {
    const Graph graph;
    const rl::MlpOptions layers{.heads = heads};
    rl::Agent(runtime, graph,
              is_recurrent ? rl::lstm(graph, pendulum, layers) : rl::mlp(graph, pendulum, layers),
              pendulum, {.algorithm = algorithm, .max_steps = std::int64_t{1} << 60U});
  };
  const auto critics = rl::Heads::policy_and_critics;
  EXPECT_FAILS(Errc::invalid_argument, "SAC needs a model with actions and critics",
               make(rl::Sac{}, rl::Heads::policy_and_value));
  EXPECT_FAILS(Errc::invalid_argument, "PPO needs a model with a policy and a value",
               make(rl::Ppo{}, critics));
  EXPECT_FAILS(Errc::invalid_argument, "TD3 needs a model that is not recurrent",
               make(rl::Td3{}, critics, true));
  EXPECT_FAILS(Errc::invalid_argument, "DQN needs one discrete choice", make(rl::Dqn{}, critics));
  EXPECT_FAILS(Errc::invalid_argument, "capacity of at least 256",
               make(rl::Sac{.replay = {.capacity = 100}}, critics));
  EXPECT_FAILS(Errc::out_of_memory, "cannot fit",
               make(rl::Sac{.replay = {.capacity = std::int64_t{1} << 50U}}, critics));
  EXPECT_FAILS(Errc::invalid_argument, "made null", make(rl::AlgorithmFactory(), critics));
  rl::EnvironmentSpec unbounded = pendulum;
  unbounded.actions = rl::Box{{0}, {std::numeric_limits<float>::infinity()}};
  EXPECT_FAILS(Errc::invalid_argument, "with bounds",
               rl::mlp(Graph(), unbounded, {.heads = critics}));
}

}  // namespace
}  // namespace troupe::test
