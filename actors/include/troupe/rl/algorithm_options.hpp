#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <variant>

/// The algorithms that an `Agent` can learn with, and their options.
namespace troupe::rl {

class BaseAlgorithm;
struct AlgorithmContext;

/// Proximal policy optimisation. Each update takes one rollout from every worker, all collected
/// with the newest weights. So the weights do not depend on timing or on the number of threads.
struct Ppo {
  int epochs = 10;                     ///< Passes over the rollouts in each update.
  std::int64_t minibatch = 64;         ///< In rows. Leftover rows are spread over the minibatches.
  double clip = 0.2;                   ///< As in `PpoLossOptions`.
  std::optional<double> value_clip{};  ///< As in `PpoLossOptions`.
  bool normalize_advantages = true;    ///< As in `PpoLossOptions`.
  /// For a recurrent model, a minibatch is made of sequences of this many steps, or of whole
  /// rollouts if those are shorter. Gradients flow back to the start of each sequence.
  std::int64_t sequence_steps = 16;
};

/// Workers collect rollouts without waiting for new weights, so a rollout lags some versions behind
/// the learner. The learner corrects for that lag with V-trace.
struct Impala {
  /// The rollouts in an update. The default is `workers` for up to 4 workers, and after that the
  /// larger of 4 and `workers / 4`. The lag is about `workers / batch` versions.
  std::optional<int> batch{};
  double rho_bar = 1;  ///< As in `VtraceOptions`.
  double c_bar = 1;    ///< As in `VtraceOptions`.
};

/// Each worker computes its own rollout's gradient, and the learner applies them as they come.
struct A3c {
  /// The gradients that are averaged in an update. The default is `workers / 16`, rounded up.
  std::optional<int> batch{};
};

/// How an off-policy algorithm uses its replay buffer.
struct ReplayOptions {
  /// In observations, each of which is stored once. Those that end an episode or a rollout count
  /// too. Memory is taken as the buffer fills.
  std::int64_t capacity = 1'000'000;
  std::int64_t minibatch = 256;         ///< The transitions in an update.
  std::int64_t learning_starts = 1000;  ///< The steps before the first update.
  double updates_per_step = 1;          ///< Workers wait if the learner cannot keep up.
  /// The rewards in a target. There are fewer near the end of an episode or a rollout.
  int n_steps = 1;
};

/// Soft actor-critic, for a bounded `Box`. The model needs `Heads::policy_and_critics`.
struct Sac {
  ReplayOptions replay{};
  double tau = 0.005;  ///< How far the target critics move toward the critics in each update.
  /// The entropy bonus's weight is learnt, so that the policy keeps this entropy, measured as if
  /// the box were from -1 to 1. The default is minus the number of dimensions.
  std::optional<double> target_entropy{};
};

/// Twin delayed DDPG, for a bounded `Box`. The model needs `Heads::policy_and_critics`. Noise is
/// measured as if the box were from -1 to 1.
struct Td3 {
  ReplayOptions replay{};
  double tau = 0.005;              ///< As in `Sac`, for both the actor and the critics.
  std::int64_t policy_delay = 2;   ///< The critics' updates for each one of the actor.
  double exploration_noise = 0.1;  ///< The deviation of the noise on the workers' actions.
  double target_noise = 0.2;       ///< The deviation of the noise on the target's actions.
  double target_noise_clip = 0.5;  ///< The limit of the latter.
};

/// Deep Q-learning, for `Discrete` actions. The model needs `Heads::action_values`.
struct Dqn {
  ReplayOptions replay{.minibatch = 64, .updates_per_step = 0.25, .n_steps = 3};
  std::int64_t target_every = 250;  ///< The updates between copies to the target network.
  /// The chance of a random action falls from 1 to `final_epsilon` in this many steps.
  std::int64_t exploration_steps = 50'000;
  double final_epsilon = 0.05;
  bool is_double = true;  ///< The online network chooses the action that the target values.
};

/// Makes an algorithm of your own.
using AlgorithmFactory = std::function<std::unique_ptr<BaseAlgorithm>(const AlgorithmContext&)>;

/// How an `Agent` learns. Later releases may add alternatives.
using Algorithm = std::variant<Ppo, Impala, A3c, Sac, Td3, Dqn, AlgorithmFactory>;

/// Makes the algorithm that `algorithm` describes, as an `Agent` does.
std::unique_ptr<BaseAlgorithm> make_algorithm(const AlgorithmContext& context,
                                              const Algorithm& algorithm);

}  // namespace troupe::rl
