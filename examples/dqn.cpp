// example-dqn [SEED]
//
// Adds an algorithm to rl::Agent: Double DQN with a target network that follows slowly. The class
// only builds ops. The agent supplies the workers, the replay buffer, logs and checkpoints.
#include <charconv>
#include <iostream>

#include <troupe/rl.hpp>

using namespace troupe;

class DoubleDqn : public rl::OffPolicyAlgorithm {
 public:
  explicit DoubleDqn(const rl::AlgorithmContext& agent)
      : OffPolicyAlgorithm(agent, {.minibatch = 128, .updates_per_step = 0.25, .n_steps = 8},
                           "my DQN") {
    const Value q = model.action_values;
    const std::vector<Variable> parameters = parameters_of({q});
    const rl::TargetNetwork target = target_of(parameters);
    const auto pick = [](const Value& values, const Value& actions) {
      return sum(values * one_hot(actions, values.shape()[1]), 1);
    };

    // The online network chooses the next action, and the target network says what it is worth.
    const Value future = at_next(pick(target(q), model.policy.mode()));
    const Value wanted = scaled(transitions.rewards) + transitions.discounts * future;
    const Value loss = mse_loss(pick(q, transitions.actions), stop_gradient(wanted));
    add_update({minimize("q", loss, parameters), target.follow(0.01)}, {{"value", loss}});
  }

  // Workers explore by a softmax over the values, which grows sharper with the steps.
  std::vector<Value> act(const RandomKey& key, const Value& steps) const override {
    const Value sharpness = cast(steps, f32) / 1000;
    return {rl::Distribution::categorical(model.action_values * sharpness).sample(key)};
  }
};

int main(int argc, char** argv) {
  const std::string_view seed_text = argc > 1 ? argv[1] : "0";
  std::uint64_t seed = 0;
  if (const auto parsed = std::from_chars(seed_text.begin(), seed_text.end(), seed);
      argc > 2 || parsed.ec != std::errc() || parsed.ptr != seed_text.end()) {
    std::cerr << "usage: example-dqn [SEED], where SEED is a whole number from 0\n";
    return 2;
  }
  Runtime runtime;
  const Graph graph({.seed = seed});
  const rl::EnvironmentSpec task = rl::builtin("CartPole-v1");
  const auto make = [](const rl::AlgorithmContext& own) {
    return std::make_unique<DoubleDqn>(own);
  };
  // Q-learning wavers from update to update, so it stops at the first good evaluation.
  std::optional<rl::Agent> agent;
  const auto stop_if_solved = [&](const rl::AgentStatus& now) {
    if (now.eval_return >= 475) agent->request_stop();
  };
  agent.emplace(runtime, graph, rl::mlp(graph, task, {.heads = rl::Heads::action_values}), task,
                rl::AgentOptions{.algorithm = make,
                                 .rate_schedule = optim::linear_decay(3e-3, 3e-4, 100'000),
                                 .workers = 1,
                                 .environments = 4,
                                 .rollout_steps = 16,
                                 .seed = seed,
                                 .eval_every = 2000,
                                 .after_update = stop_if_solved});
  const rl::AgentStatus status = agent->run();
  std::cout << "mean return " << status.eval_return.value_or(0) << " after " << status.steps
            << " steps\n";
  return status.eval_return >= 475 ? 0 : 1;
}
