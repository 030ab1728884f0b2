#include <troupe/rl.hpp>

#include "workloads.hpp"

namespace troupe::bench {

Result train_ppo(const Job& job) {
  constexpr std::int64_t steps_to_learn = 10'000;
  Runtime runtime({.threads = job.threads});
  const auto seed = job.seed();
  const bool solves = job.workload == "ppo-solve";
  const rl::EnvironmentSpec task = rl::builtin("CartPole-v1");
  rl::AgentOptions options{
      .algorithm = rl::Ppo{.epochs = 20, .minibatch = 256, .clip = 0.2},
      .optimizer = optim::Adam{.rate = 1e-3, .epsilon = 1e-5},
      .gamma = 0.98,
      .lambda = 0.8,
      .workers = 1,
      .environments = 8,
      .rollout_steps = 32,
      .seed = seed,
      .max_steps = solves ? 150'000 : std::numeric_limits<std::int64_t>::max()};
  if (solves) options.target_return = 475;

  std::optional<rl::Agent> agent;
  std::vector<double> rates;
  Stopwatch::time_point start;
  std::int64_t steps_before = 0;
  options.after_update = [&](const rl::AgentStatus& status) {
    const std::chrono::duration<double> elapsed = Stopwatch::now() - start;
    if (solves || elapsed < job.window(0.5)) return;
    rates.push_back(static_cast<double>(status.steps - std::exchange(steps_before, status.steps)) /
                    elapsed.count());
    if (std::ssize(rates) > job.windows() && status.steps > steps_to_learn) agent->request_stop();
    start = Stopwatch::now();
  };
  const Graph graph({.seed = seed});
  agent.emplace(runtime, graph, rl::mlp(graph, task), task, options);
  start = Stopwatch::now();
  const rl::AgentStatus status = agent->run();
  const std::chrono::duration<double> elapsed = Stopwatch::now() - start;

  check(!solves || status.solved, "it was not solved in 150000 steps");
  check(status.mean_return >= 40, "it plays no better than chance");
  if (solves) return {"s", {elapsed.count()}, {{"env_steps", status.steps}}};
  return {"steps/s", {rates.begin() + 1, rates.end()}};
}

}  // namespace troupe::bench
