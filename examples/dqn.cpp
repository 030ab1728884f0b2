// example-dqn [SEED]
//
// Solves CartPole with Double DQN, built from troupe's public classes. A rollout worker fills a
// replay buffer, and a learner samples from the buffer and publishes its weights.
#include <charconv>
#include <deque>
#include <iostream>
#include <numeric>

#include <troupe/rl.hpp>

using namespace troupe;

/// Estimates the value (Q) of each action.
struct QNetwork {
  explicit QNetwork(const Graph& scope)
      : first(scope.scope("first"), 4, 64),
        second(scope.scope("second"), 64, 64),
        output(scope.scope("output"), 64, 2),
        variables(scope.variables()) {}
  Value operator()(const Value& x) const { return output(relu(second(relu(first(x))))); }

  nn::Dense first, second, output;
  std::vector<Variable> variables;
};

int main(int argc, char** argv) {
  const std::string_view seed_text = argc > 1 ? argv[1] : "0";
  std::uint64_t seed = 0;
  if (const auto parsed = std::from_chars(seed_text.begin(), seed_text.end(), seed);
      argc > 2 || parsed.ec != std::errc() || parsed.ptr != seed_text.end()) {
    std::cerr << "usage: example-dqn [SEED], where SEED is a whole number from 0\n";
    return 2;
  }
  constexpr std::int64_t environments = 4;
  constexpr std::int64_t rollout = 32;
  constexpr std::int64_t max_rounds = 4000;

  const Graph graph({.seed = seed});
  const QNetwork online(graph.scope("online"));
  const QNetwork target(graph.scope("target"));
  const Value before = graph.input("before", f32, {any_dim, 4});
  const Value action = graph.input("action", i64, {any_dim});
  const Value reward = graph.input("reward", f32, {any_dim});
  const Value after = graph.input("after", f32, {any_dim, 4});
  const Value terminated = graph.input("terminated", boolean, {any_dim});
  const Value draw = graph.input("draw", i64, {});

  // Epsilon-greedy exploration. `draw` counts the actions chosen so far, and epsilon falls with it.
  const Value epsilon = maximum(1 - cast(draw, f32) / 2000, 0.02);
  const Value noise = random_uniform_like(online(before), {seed, draw});
  const Value explores = less(random_uniform({f32, {environments, 1}}, {~seed, draw}), epsilon);
  const std::vector<Value> choice{argmax(where(explores, noise, online(before)), 1)};
  const auto q_of = [](const Value& q, const Value& chosen) {
    return sum(q * one_hot(chosen, 2), 1);
  };
  const Value future = where(terminated, 0, q_of(target(after), argmax(online(after), 1)));
  const Value loss = mse_loss(q_of(online(before), action), stop_gradient(reward + 0.99 * future));
  const optim::Adam rule{.rate = optim::linear_decay(3e-3, 1e-4, 30'000)};
  const Value update = optim::Optimizer(graph.scope("adam"), online.variables, rule).minimize(loss);
  std::vector<Assignment> copies;
  copies.reserve(online.variables.size());
  for (std::size_t i = 0; i < online.variables.size(); ++i)
    copies.push_back({target.variables[i], online.variables[i]});
  const Value refresh_target = assign(copies);

  Runtime runtime;
  const Session session(runtime, graph);
  const rl::ReplayBuffer replay(runtime, {.capacity = 100'000, .seed = seed});
  const rl::WeightPublisher publisher(runtime);
  // The worker pushes an empty record after each rollout, and the learner waits for it.
  const Queue rollout_done(runtime, {.name = "rollout-done"});
  std::deque<double> returns(100, 0.0);
  std::int64_t round = 0;
  const auto mean_return = [&] { return std::reduce(returns.begin(), returns.end()) / 100; };

  const Supervisor team(runtime, {.max_restarts = 0});
  team.start("rollout", [&](Worker self) -> Task<> {
    rl::Collector collector(self, rl::builtin("CartPole-v1"), environments, seed * environments);
    for (std::int64_t draws = 0; mean_return() < 475 && round < max_rounds; ++round) {
      const rl::Weights weights = co_await publisher.async_latest(round - 1);
      const rl::Policy policy = [&](const Tensor& observations) {
        Feeds feeds = weights.feeds(online.variables);
        feeds.insert(feeds.end(), {{before, observations}, {draw, scalar(draws++)}});
        return session.async_run(std::move(feeds), choice);
      };
      const rl::Trajectory steps = co_await collector.async_collect(rollout, policy);
      constexpr std::int64_t rows = rollout * environments;
      const Record columns{steps.observations.reshape({rows, 4}), steps.actions.reshape({rows}),
                           steps.rewards.reshape({rows}),
                           steps.next_observations.reshape({rows, 4}),
                           steps.terminated.reshape({rows})};
      co_await replay.async_add(columns);
      for (const rl::Episode& episode : steps.episodes) {
        returns.pop_front();
        returns.push_back(episode.total_reward);
      }
      co_await rollout_done.async_push(Record());
    }
    team.request_stop();
  });
  team.start("learner", [&](Worker /*self*/) -> Task<> {
    for (rl::Weights weights;; ++weights.version) {
      weights.tensors = co_await session.variables().async_snapshot(online.variables);
      co_await publisher.async_publish(weights);
      co_await rollout_done.async_pop();
      co_await session.async_run(Feeds(), refresh_target);
      for (int i = 0; i < 32; ++i) {
        const Record rows = co_await replay.async_sample(128);
        const Feeds feeds{{before, rows[0]},
                          {action, rows[1]},
                          {reward, rows[2]},
                          {after, rows[3]},
                          {terminated, rows[4]}};
        co_await session.async_run(feeds, update);
      }
    }
  });
  team.join();
  std::cout << "mean return " << mean_return() << " after " << round * rollout * environments
            << " steps\n";
  return mean_return() >= 475 ? 0 : 1;
}
