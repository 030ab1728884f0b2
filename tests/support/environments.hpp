#pragma once

#include <random>

#include <troupe/rl.hpp>

#include "tests/support/actors.hpp"

namespace troupe::test {

/// A hook that an environment awaits before each step. It gets the environment's worker, and the
/// number of steps that the environment has taken.
using BeforeStep = std::function<Task<>(const Worker&, std::int64_t)>;

/// `spec`, with a call of `before` in each step.
inline rl::EnvironmentSpec with_hook(rl::EnvironmentSpec spec, BeforeStep before) {
  struct Hooked final : rl::Environment {
    Hooked(std::unique_ptr<rl::Environment> made, Worker worker, BeforeStep given)
        : inner(std::move(made)), self(std::move(worker)), hook(std::move(given)) {}
    Task<Tensor> reset(std::optional<std::uint64_t> seed) override { return inner->reset(seed); }
    Task<rl::Step> step(Tensor action) override {
      co_await hook(self, steps++);
      co_return co_await inner->step(std::move(action));
    }

    std::unique_ptr<rl::Environment> inner;
    Worker self;
    BeforeStep hook;
    std::int64_t steps = 0;
  };
  spec.make = [make = spec.make, before = std::move(before)](const Worker& self) {
    return std::make_unique<Hooked>(make(self), self, before);
  };
  return spec;
}

/// An environment whose observation counts the steps of the episode. Each step earns 1.
struct Counting : rl::Environment {
  static rl::EnvironmentSpec spec(std::int64_t limit) {
    return {.name = "counting",
            .observation = {f32, {1}},
            .actions = rl::Discrete{2},
            .max_episode_steps = limit,
            .make = [](const Worker&) { return std::make_unique<Counting>(); }};
  }

  Task<Tensor> reset(std::optional<std::uint64_t> /*seed*/) override {
    co_return tensor({count = 0});
  }
  Task<rl::Step> step(Tensor /*action*/) override { co_return rl::Step{tensor({++count}), 1}; }

  float count = 0;
};

/// A policy that chooses `action` for every environment.
inline rl::Policy always(const Tensor& action) {
  return [action](const Tensor& observations) {
    return stack_records(std::vector<Record>(observations.shape()[0], {action}));
  };
}

/// Starts a worker that follows `policy` for `steps` steps, and returns what the worker collected.
inline rl::Trajectory collected(const Runtime& runtime, const rl::EnvironmentSpec& spec,
                                std::int64_t environments, std::int64_t steps,
                                const rl::Policy& policy, std::uint64_t seed = 0) {
  rl::Trajectory trajectory;
  const Supervisor team(runtime, {.max_restarts = 0});
  team.start("player", [&](Worker self) -> Task<> {
    rl::Collector collector(self, spec, environments, seed);
    trajectory = co_await collector.async_collect(steps, policy);
  });
  team.join();
  return trajectory;
}

/// The first of three observations has a cue, as an image. The last step earns 1 for choosing the
/// cue, less the distance of the action's number from 0.5. It throws at a second choice of 0, which
/// the mask forbids.
struct Recall final : rl::Environment {
  static rl::ObservationParts parts() {
    return rl::ObservationParts({{"cue", {u8, {5, 5}}},
                                 {"state", {i64, {}}, {{.count = 4, .first = 10}}},
                                 {"speed", {f32, {1}}},
                                 {"action_mask", {boolean, {5}}}});
  }
  static rl::EnvironmentSpec spec() {
    return {.name = "recall",
            .observation = parts().type(),
            .observation_parts = parts(),
            .actions = rl::Mixed{.discrete = {{2, 3}}, .continuous = {{-1}, {1}}},
            .make = [](const Worker&) { return std::make_unique<Recall>(); }};
  }
  static NamedTensors observe(std::int64_t time, std::int64_t cue) {
    return {{"cue", Tensor::full({u8, {5, 5}}, time == 0 ? 255 * cue : 128)},
            {"state", scalar(10 + time)},
            {"speed", tensor({1.F})},
            {"action_mask", tensor({true, true, false, true, true})}};
  }

  Task<Tensor> reset(std::optional<std::uint64_t> seed) override {
    if (seed) random.seed(*seed);
    cue = static_cast<std::int64_t>(random() % 2);
    co_return layout.pack(observe(time = 0, cue));
  }
  Task<rl::Step> step(Tensor action) override {
    const std::vector<double> chosen = as_doubles(action);
    if (chosen[1] == 0) throw std::range_error("that action is forbidden");
    const double reward =
        (chosen[0] == static_cast<double>(cue) ? 1 : 0) - std::abs(chosen[2] - 0.5);
    const bool is_last = ++time == 3;
    co_return rl::Step{layout.pack(observe(time, cue)), is_last ? reward : 0, is_last};
  }

  rl::ObservationParts layout = parts();
  std::mt19937_64 random;
  std::int64_t time = 0;
  std::int64_t cue = 0;
};

inline rl::Heads heads_for(const rl::Algorithm& algorithm) {
  if (std::holds_alternative<rl::Dqn>(algorithm)) return rl::Heads::action_values;
  const bool has_critics =
      std::holds_alternative<rl::Sac>(algorithm) || std::holds_alternative<rl::Td3>(algorithm);
  return has_critics ? rl::Heads::policy_and_critics : rl::Heads::policy_and_value;
}

/// An algorithm with settings for a very short run, and the kind of network that it trains.
struct SmallLearner {
  /// `Counting`, with actions that the algorithm can choose.
  rl::EnvironmentSpec counting(std::int64_t limit) const {
    rl::EnvironmentSpec spec = Counting::spec(limit);
    if (heads_for(algorithm) == rl::Heads::policy_and_critics) spec.actions = rl::Box{{-1}, {1}};
    return spec;
  }

  const char* name;
  rl::Algorithm algorithm;
  bool is_recurrent = false;
};

inline std::vector<SmallLearner> every_algorithm() {
  const rl::ReplayOptions replay{
      .capacity = 40, .minibatch = 4, .learning_starts = 4, .updates_per_step = 0.25, .n_steps = 2};
  return {{"PPO", rl::Ppo{.epochs = 1, .minibatch = 8}},
          {"IMPALA", rl::Impala{}},
          {"A3C", rl::A3c{}},
          {"SAC", rl::Sac{.replay = replay}},
          {"TD3", rl::Td3{.replay = replay}},
          {"DQN", rl::Dqn{.replay = replay, .target_every = 2}},
          {"recurrent PPO", rl::Ppo{.epochs = 1, .minibatch = 8, .sequence_steps = 3}, true},
          {"recurrent IMPALA", rl::Impala{}, true},
          {"recurrent A3C", rl::A3c{.batch = 2}, true}};
}

/// An agent with a small network, and its graph.
struct SmallAgent {
  SmallAgent(const Runtime& runtime, const rl::EnvironmentSpec& spec,
             const rl::AgentOptions& options, bool is_recurrent = false)
      : agent(runtime, graph, network(spec, heads_for(options.algorithm), is_recurrent), spec,
              options) {}

  rl::Model network(const rl::EnvironmentSpec& spec, rl::Heads heads, bool is_recurrent) const {
    const rl::MlpOptions layers{.hidden = {4}, .normalize = true, .heads = heads};
    return is_recurrent ? rl::lstm(graph, spec, layers, 2) : rl::mlp(graph, spec, layers);
  }
  NamedTensors variables() const { return agent.session().variables().snapshot(graph.variables()); }

  Graph graph;
  rl::Agent agent;
};

}  // namespace troupe::test
