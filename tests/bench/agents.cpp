#include <troupe/rl.hpp>

#include "workloads.hpp"

namespace troupe::bench {

namespace {

/// Trains on `task` until it is solved, if `options` have a target, and otherwise for the job's
/// windows and at least `steps_to_learn` steps. Its mean return must then reach `least_return`.
Result train_agent(const Job& job, const rl::EnvironmentSpec& task, const rl::MlpOptions& network,
                   rl::AgentOptions options, std::int64_t steps_to_learn, double least_return) {
  Runtime runtime({.threads = job.threads});
  const bool solves = options.target_return.has_value();
  options.seed = job.seed();
  options.max_steps = solves ? 150'000 : 1'000'000'000;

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
  const Graph graph({.seed = job.seed()});
  agent.emplace(runtime, graph, rl::mlp(graph, task, network), task, options);
  start = Stopwatch::now();
  const rl::AgentStatus status = agent->run();
  const std::chrono::duration<double> elapsed = Stopwatch::now() - start;

  check(!solves || status.solved, "it was not solved in 150000 steps");
  check(agent->evaluate().mean_return() >= least_return, "it plays no better than chance");
  if (solves) return {"s", {elapsed.count()}, {{"env_steps", status.steps}}};
  return {"steps/s", {rates.begin() + 1, rates.end()}};
}

}  // namespace

Result train_ppo(const Job& job) {
  rl::AgentOptions options{.algorithm = rl::Ppo{.epochs = 20, .minibatch = 256, .clip = 0.2},
                           .optimizer = optim::Adam{.rate = 1e-3, .epsilon = 1e-5},
                           .gamma = 0.98,
                           .lambda = 0.8,
                           .workers = 1,
                           .environments = 8,
                           .rollout_steps = 32};
  if (job.workload == "ppo-solve") options.target_return = 475;
  return train_agent(job, rl::builtin("CartPole-v1"), {}, options, 10'000, 40);
}

// Stable-Baselines3's defaults, in which each single step is followed by an update.
Result train_sac(const Job& job) {
  return train_agent(job, rl::builtin("Pendulum-v1"), {.heads = rl::Heads::policy_and_critics},
                     {.algorithm = rl::Sac{.replay = {.minibatch = 100, .learning_starts = 100}},
                      .optimizer = optim::Adam{.rate = 3e-4},
                      .max_gradient_norm = std::nullopt,
                      .workers = 1,
                      .rollout_steps = 1},
                     15'000, -800);
}

}  // namespace troupe::bench
