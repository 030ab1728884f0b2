// example-population
//
// Population-based training (Jaderberg et al., 2017). Eight agents learn CartPole at once on one
// runtime, whose threads they share. After each round, the worse half takes over the weights of the
// better half, and tries a learning rate near theirs.
#include <boost/asio/use_future.hpp>
#include <iostream>

#include <troupe/rl.hpp>

using namespace troupe;

struct Member {
  double rate = 0;
  NamedTensors variables{};  // With the optimizer's state. It is empty before the first round.
  double score = 0;
};

/// One round of one member, which starts as soon as it is constructed.
struct Round {
  Round(const Runtime& runtime, const rl::EnvironmentSpec& task, const Member& member,
        std::uint64_t seed)
      : graph({.seed = seed}),
        agent(runtime, graph, rl::mlp(graph, task), task,
              {.algorithm = rl::Ppo{.epochs = 4},
               .optimizer = optim::Adam{.rate = member.rate},
               .workers = 2,
               .environments = 4,
               .rollout_steps = 64,
               .seed = seed,
               .max_steps = 4096}) {
    if (!member.variables.empty())
      agent.session().variables().restore(graph.variables(), member.variables);
    result = agent.async_run(boost::asio::use_future);
  }

  Graph graph;
  rl::Agent agent;
  std::future<rl::AgentStatus> result;
};

int main() {
  const Runtime runtime;
  const rl::EnvironmentSpec task = rl::builtin("CartPole-v1");
  std::vector<Member> population;
  for (const double rate : {1e-6, 3e-6, 1e-5, 3e-5, 1e-4, 3e-4, 0.1, 0.3})
    population.push_back({.rate = rate});

  std::uint64_t seed = 0;
  for (int number = 1; number <= 30; ++number) {
    std::vector<Round> rounds;
    rounds.reserve(population.size());
    for (const Member& member : population) rounds.emplace_back(runtime, task, member, ++seed);
    for (std::size_t i = 0; i < population.size(); ++i) {
      Round& round = rounds[i];
      round.result.get();
      population[i].score = round.agent.evaluate().mean_return();
      population[i].variables = round.agent.session().variables().snapshot(round.graph.variables());
    }

    std::ranges::stable_sort(population, std::greater(), &Member::score);
    const std::size_t half = population.size() / 2;
    std::cout << "round " << number << ": the best has " << population[0].score << " at a rate of "
              << population[0].rate << '\n';
    if (population[half - 1].score >= 475) return 0;
    for (std::size_t i = 0; i < half; ++i) {
      population[half + i] = population[i];
      population[half + i].rate *= (number + i) % 2 == 0 ? 2 : 0.5;
    }
  }
  return 1;
}
