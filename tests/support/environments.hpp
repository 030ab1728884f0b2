#pragma once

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

/// An agent with a small network, and its graph.
struct SmallAgent {
  SmallAgent(const Runtime& runtime, const rl::EnvironmentSpec& spec, rl::AgentOptions options)
      : agent(runtime, graph, rl::mlp(graph, spec, {.hidden = {4}, .normalize = true}), spec,
              std::move(options)) {}

  NamedTensors variables() const { return agent.session().variables().snapshot(graph.variables()); }

  Graph graph;
  rl::Agent agent;
};

}  // namespace troupe::test
