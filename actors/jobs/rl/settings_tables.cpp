#include "actors/jobs/rl/settings_tables.hpp"

#include <iterator>
#include <sstream>

namespace troupe::detail {
namespace {

rl::ReplayOptions replay_options(const rl::Settings& settings) {
  return {.capacity = settings.count("replay"),
          .minibatch = settings.count("minibatch"),
          .learning_starts = settings.count("learning-starts"),
          .updates_per_step = settings.number("updates-per-step"),
          .n_steps = static_cast<int>(settings.count("n-steps"))};
}

// clang-format off
constexpr auto setting_rows = [] {
  using rl::Setting;
  using Kind = Setting::Kind;
  constexpr double huge = 1e9;
  return std::array{
    Setting{"env", Kind::text, "CartPole-v1 (default), Pendulum-v1, Acrobot-v1, or gym:ID"},
    Setting{"algo", Kind::text, "ppo (default), impala, a3c, sac, td3 or dqn"},
    Setting{"model", Kind::text, "mlp, cnn, lstm or FILE.onnx (default: cnn for images, and otherwise mlp)"},
    Setting{"env-arg", Kind::list, "KEY=VALUE, for the constructor of a gym:ID. It may be repeated"},
    Setting{"wrapper", Kind::list, "A Gymnasium wrapper, such as 'FrameStackObservation(4)'. It may be repeated"},
    Setting{"flatten-observations", Kind::text, "yes or no: make one vector of a gym:ID's named observations"},
    Setting{"joint-actions", Kind::text, "yes or no: choose among all combinations of a gym:ID's discrete actions"},
    Setting{"seed", Kind::text, "For the first weights, the episodes and the actions (default: 0)"},
    Setting{"hidden", Kind::text, "Widths of the hidden layers, such as 64,64, or none"},
    Setting{"lstm-units", Kind::text, "The size of the LSTM (default: 64)"},
    Setting{"normalize", Kind::text, "yes or no: scale observations by their running statistics"},
    Setting{"normalize-rewards", Kind::text, "yes or no: scale rewards by the running deviation of returns"},
    Setting{"workers", Kind::count, "Rollout workers, over all ranks", 1, 4096},
    Setting{"envs", Kind::count, "Environments for each worker", 1, 65536},
    Setting{"rollout", Kind::count, "Steps of each environment in a rollout", 1, 1e6},
    Setting{"rate", Kind::number, "Adam's learning rate", 0, huge},
    Setting{"rate-schedule", Kind::word, "constant (default), or linear to 0 at --steps"},
    Setting{"gamma", Kind::number, "The discount", 0, 1},
    Setting{"lambda", Kind::number, "Of GAE or V-trace", 0, 1},
    Setting{"entropy-weight", Kind::number, "Of the entropy bonus in the loss", 0, huge},
    Setting{"value-weight", Kind::number, "Of the value error in the loss", 0, huge},
    Setting{"max-gradient-norm", Kind::number, "0 is no limit", 0, huge},
    Setting{"reward-scale", Kind::number, "Multiplies the rewards that are learnt from", 0, huge},
    Setting{"epochs", Kind::count, "PPO: passes over each batch", 1, 1e6},
    Setting{"minibatch", Kind::count, "Rows in a gradient step", 2, huge},
    Setting{"clip", Kind::number, "PPO: how far a probability ratio may move", 1e-9, huge},
    Setting{"sequence", Kind::count, "PPO with an LSTM: steps that gradients flow back through", 1, 1e6},
    Setting{"replay", Kind::count, "SAC, TD3 and DQN: observations in the replay buffer", 2, 1e12},
    Setting{"learning-starts", Kind::count, "SAC, TD3 and DQN: random steps before the first update", 0, 1e12},
    Setting{"updates-per-step", Kind::number, "SAC, TD3 and DQN: updates for each environment step", 1e-6, 1e6},
    Setting{"n-steps", Kind::count, "SAC, TD3 and DQN: rewards in a target", 1, 1000},
    Setting{"tau", Kind::number, "SAC and TD3: how far the target networks move in an update", 0, 1},
    Setting{"noise", Kind::number, "TD3: the deviation of the noise on actions, in half widths of the box", 0, huge},
    Setting{"target-every", Kind::count, "DQN: updates between copies to the target network", 1, huge},
    Setting{"exploration-steps", Kind::count, "DQN: steps in which epsilon falls", 1, 1e12},
    Setting{"final-epsilon", Kind::number, "DQN: the chance of a random action after that", 0, 1},
    Setting{"batch", Kind::count, "IMPALA and A3C: rollouts in an update", 1, 4096},
    Setting{"max-lag", Kind::count, "Rollouts that are more versions behind are dropped", 0, huge}};
}();

constexpr std::array algorithm_rows{
    AlgorithmChoice{"ppo", rl::Heads::policy_and_value, 8, false, [](const rl::Settings& settings) -> rl::Algorithm {
      return rl::Ppo{.epochs = static_cast<int>(settings.count("epochs")),
                     .minibatch = settings.count("minibatch"),
                     .clip = settings.number("clip"),
                     .sequence_steps = count_if_set(settings, "sequence").value_or(1)};
    }},
    AlgorithmChoice{"impala", rl::Heads::policy_and_value, 8, true, [](const rl::Settings& settings) -> rl::Algorithm {
      return rl::Impala{.batch = count_if_set(settings, "batch")};
    }},
    AlgorithmChoice{"a3c", rl::Heads::policy_and_value, 32, true, [](const rl::Settings& settings) -> rl::Algorithm {
      return rl::A3c{.batch = count_if_set(settings, "batch")};
    }},
    AlgorithmChoice{"sac", rl::Heads::policy_and_critics, 1, false, [](const rl::Settings& settings) -> rl::Algorithm {
      return rl::Sac{.replay = replay_options(settings), .tau = settings.number("tau")};
    }},
    AlgorithmChoice{"td3", rl::Heads::policy_and_critics, 1, false, [](const rl::Settings& settings) -> rl::Algorithm {
      return rl::Td3{.replay = replay_options(settings),
                     .tau = settings.number("tau"),
                     .exploration_noise = settings.number("noise")};
    }},
    AlgorithmChoice{"dqn", rl::Heads::action_values, 4, false, [](const rl::Settings& settings) -> rl::Algorithm {
      return rl::Dqn{.replay = replay_options(settings),
                     .target_every = settings.count("target-every"),
                     .exploration_steps = settings.count("exploration-steps"),
                     .final_epsilon = settings.number("final-epsilon")};
    }}};

/// Each of the first three is a list of names, or is empty for any.
struct Defaults {
  std::string_view tasks;
  std::string_view algorithms;
  std::string_view models;
  std::string_view settings;
};

// Every row that matches applies, and later rows override earlier ones. Each algorithm must have
// defaults for "rollout" and "rate". docs/rl-scores.md gives the results.
constexpr std::array default_rows{
    Defaults{"", "", "", "seed=0 gamma=0.99 reward-scale=1 normalize-rewards=no rate-schedule=constant "
                         "flatten-observations=no joint-actions=no"},
    Defaults{"", "ppo impala a3c", "", "hidden=64,64 normalize=yes lambda=0.95 entropy-weight=0 value-weight=0.5 "
                                       "max-gradient-norm=0.5"},
    Defaults{"", "ppo", "", "rollout=256 rate=3e-4 epochs=10 minibatch=64 clip=0.2"},
    Defaults{"", "impala", "", "rollout=16 rate=1e-3 entropy-weight=0.001 reward-scale=0.1"},
    Defaults{"", "a3c", "", "rollout=16 rate=5e-4 entropy-weight=0.001 reward-scale=0.1"},
    Defaults{"", "sac td3 dqn", "", "workers=1 rollout=16 normalize=no replay=1000000 learning-starts=5000"},
    Defaults{"", "sac td3", "", "hidden=256,256 rate=1e-3 max-gradient-norm=0 minibatch=256 updates-per-step=1 "
                                "n-steps=1 tau=0.005"},
    Defaults{"", "td3", "", "noise=0.1"},
    Defaults{"", "dqn", "", "hidden=128,128 rate=5e-4 max-gradient-norm=10 minibatch=64 updates-per-step=0.25 "
                            "n-steps=3 target-every=250 exploration-steps=50000 final-epsilon=0.05 joint-actions=yes"},
    Defaults{"", "ppo impala a3c", "cnn lstm", "hidden=none"},
    Defaults{"", "ppo", "cnn", "rollout=128 epochs=4 minibatch=256 entropy-weight=0.01"},
    Defaults{"", "sac td3 dqn", "cnn", "replay=100000"},
    Defaults{"", "dqn", "cnn", "hidden=none rate=1e-4 minibatch=32"},
    Defaults{"", "", "lstm", "lstm-units=64"},
    Defaults{"", "ppo", "lstm", "sequence=16 rollout=128 minibatch=256 rate=1e-3"},
    Defaults{"CartPole-v1", "", "mlp", "normalize=no"},
    Defaults{"CartPole-v1", "ppo", "mlp", "rollout=32 rate=1e-3 gamma=0.98 lambda=0.8 epochs=20 minibatch=256"},
    Defaults{"CartPole-v1", "dqn", "", "learning-starts=1000 exploration-steps=10000 final-epsilon=0.01"},
    Defaults{"Pendulum-v1", "ppo impala a3c", "", "gamma=0.95 reward-scale=0.1"},
    Defaults{"Pendulum-v1", "ppo", "mlp", "rate=1e-3 minibatch=128"},
    Defaults{"Pendulum-v1", "sac td3", "", "hidden=64,64 learning-starts=1000"},
    Defaults{"Acrobot-v1", "ppo", "mlp", "rate=1e-3 epochs=4 minibatch=128 reward-scale=0.1"}};
// clang-format on

std::vector<std::string> words_of(std::string_view text) {
  std::istringstream words{std::string(text)};
  return {std::istream_iterator<std::string>(words), {}};
}

bool is_listed(std::string_view name, std::string_view names) {
  return names.empty() || std::ranges::count(words_of(names), name) > 0;
}

}  // namespace

std::span<const AlgorithmChoice> algorithm_choices() { return algorithm_rows; }

Metadata default_settings(std::string_view task, std::string_view algorithm,
                          std::string_view model) {
  for (const std::string_view prefix : {rl::gym_prefix, rl::python_prefix}) {
    if (task.starts_with(prefix)) task.remove_prefix(prefix.size());
  }
  Metadata settings;
  for (const Defaults& row : default_rows) {
    if (!is_listed(task, row.tasks) || !is_listed(algorithm, row.algorithms) ||
        (!model.empty() && !is_listed(model, row.models)))
      continue;
    for (const std::string& word : words_of(row.settings))
      settings[word.substr(0, word.find('='))] = word.substr(word.find('=') + 1);
  }
  return settings;
}

std::optional<int> count_if_set(const rl::Settings& settings, std::string_view name) {
  if (!settings.all().contains(name)) return std::nullopt;
  return static_cast<int>(settings.count(name));
}

}  // namespace troupe::detail

std::span<const troupe::rl::Setting> troupe::rl::all_settings() { return detail::setting_rows; }
