#include "rl_settings.hpp"

#include <fmt/core.h>

#include <charconv>
#include <cmath>
#include <sstream>

namespace troupe::cli {
namespace {

using Kind = SettingFlag::Kind;
constexpr double huge = 1e9;

// clang-format off
constexpr std::array flags{
    SettingFlag{"env", Kind::text, "CartPole-v1 (default), Pendulum-v1, Acrobot-v1, or gym:ID"},
    SettingFlag{"algo", Kind::text, "ppo (default), impala or a3c"},
    SettingFlag{"seed", Kind::text, "For the first weights, the episodes and the actions (default: 0)"},
    SettingFlag{"hidden", Kind::text, "Widths of the hidden layers (default: 64,64)"},
    SettingFlag{"normalize", Kind::text, "yes or no: scale observations by their running statistics"},
    SettingFlag{"workers", Kind::count, "Rollout workers, over all ranks (default: 4)", 1, 4096},
    SettingFlag{"envs", Kind::count, "Environments for each worker", 1, 65536},
    SettingFlag{"rollout", Kind::count, "Steps of each environment in a rollout", 1, 1e6},
    SettingFlag{"rate", Kind::number, "Adam's learning rate", 0, huge},
    SettingFlag{"gamma", Kind::number, "The discount", 0, 1},
    SettingFlag{"lambda", Kind::number, "Of GAE or V-trace", 0, 1},
    SettingFlag{"entropy-weight", Kind::number, "Of the entropy bonus in the loss", 0, huge},
    SettingFlag{"value-weight", Kind::number, "Of the value error in the loss", 0, huge},
    SettingFlag{"max-gradient-norm", Kind::number, "0 is no limit", 0, huge},
    SettingFlag{"reward-scale", Kind::number, "Multiplies the rewards that are learnt from", 0, huge},
    SettingFlag{"epochs", Kind::count, "PPO: passes over each batch", 1, 1e6},
    SettingFlag{"minibatch", Kind::count, "PPO: rows in a gradient step", 2, huge},
    SettingFlag{"clip", Kind::number, "PPO: how far a probability ratio may move", 1e-9, huge},
    SettingFlag{"batch", Kind::count, "IMPALA and A3C: rollouts in an update", 1, 4096},
    SettingFlag{"max-lag", Kind::count, "Rollouts that are more versions behind are dropped", 0, huge}};

/// A value of --algo. A new one also needs its name in the help above, and a row of `defaults`.
struct AlgorithmChoice {
  std::string_view name;
  int all_environments;  // Divided by the number of workers, this is the default of --envs.
  bool takes_batch;
  rl::Algorithm (*make)(const RlSettings&);
};

constexpr std::array algorithms{
    AlgorithmChoice{"ppo", 8, false, [](const RlSettings& settings) -> rl::Algorithm {
      return rl::Ppo{.epochs = static_cast<int>(settings.count("epochs")),
                     .minibatch = settings.count("minibatch"),
                     .clip = settings.number("clip")};
    }},
    AlgorithmChoice{"impala", 8, true, [](const RlSettings& settings) -> rl::Algorithm {
      return rl::Impala{.batch = settings.count_if_set("batch")};
    }},
    AlgorithmChoice{"a3c", 32, true, [](const RlSettings& settings) -> rl::Algorithm {
      return rl::A3c{.batch = settings.count_if_set("batch")};
    }}};

struct Defaults {
  std::string_view task;  // Empty for any.
  std::string_view algorithm;
  std::string_view settings;
};

// Every row that matches the task and the algorithm applies, and later rows override earlier ones. A
// flag that has no default for an algorithm is refused for it. Each algorithm must have defaults for
// --rollout and --rate. docs/performance.md gives the results.
constexpr std::array defaults{
    Defaults{"", "", "seed=0 hidden=64,64 normalize=yes workers=4 gamma=0.99 lambda=0.95 "
                     "entropy-weight=0 value-weight=0.5 max-gradient-norm=0.5 reward-scale=1"},
    Defaults{"", "ppo", "rollout=256 rate=3e-4 epochs=10 minibatch=64 clip=0.2"},
    Defaults{"", "impala", "rollout=16 rate=1e-3 entropy-weight=0.001 reward-scale=0.1"},
    Defaults{"", "a3c", "rollout=16 rate=5e-4 entropy-weight=0.001 reward-scale=0.1"},
    Defaults{"CartPole-v1", "", "normalize=no"},
    Defaults{"CartPole-v1", "ppo", "rollout=32 rate=1e-3 gamma=0.98 lambda=0.8 epochs=20 minibatch=256"},
    Defaults{"Pendulum-v1", "", "gamma=0.95 reward-scale=0.1"},
    Defaults{"Pendulum-v1", "ppo", "rate=1e-3 minibatch=128"},
    Defaults{"Acrobot-v1", "ppo", "rate=1e-3 epochs=4 minibatch=128 reward-scale=0.1"}};
// clang-format on

template <class T>
std::optional<T> parse(std::string_view text) {
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(value)
                                                                  : std::nullopt;
}

[[noreturn]] void refuse(std::string_view name, std::string_view text, std::string_view wanted) {
  throw UsageError(fmt::format("--{}: \"{}\" is not {}", name, text, wanted));
}

void check(const SettingFlag& flag, const std::string& text) {
  if (flag.kind == Kind::text) return;
  const double value = parse<double>(text).value_or(std::nan(""));
  const bool is_count = flag.kind == Kind::count;
  if (value >= flag.least && value <= flag.most && (!is_count || value == std::floor(value)))
    return;
  refuse(flag.name, text,
         fmt::format("a {}number from {} to {}", is_count ? "whole " : "", flag.least, flag.most));
}

const AlgorithmChoice& find_algorithm(const std::string& name) {
  std::string names;
  for (const AlgorithmChoice& choice : algorithms) {
    if (choice.name == name) return choice;
    if (!names.empty()) names += &choice == &algorithms.back() ? " or " : ", ";
    names += choice.name;
  }
  refuse("algo", name, names);
}

Settings defaults_for(std::string_view task, std::string_view algorithm) {
  if (task.starts_with(gym_prefix)) task.remove_prefix(gym_prefix.size());
  Settings settings;
  for (const Defaults& row : defaults) {
    if ((!row.task.empty() && row.task != task) ||
        (!row.algorithm.empty() && row.algorithm != algorithm))
      continue;
    std::istringstream words{std::string(row.settings)};
    for (std::string word; words >> word;)
      settings[word.substr(0, word.find('='))] = word.substr(word.find('=') + 1);
  }
  return settings;
}

}  // namespace

std::span<const SettingFlag> rl_setting_flags() { return flags; }

RlSettings::RlSettings(const Settings& given, const std::optional<Metadata>& saved, int ranks)
    : all_(given) {
  if (saved) {
    if (!saved->contains("algo")) throw UsageError("the checkpoint is not one of troupe rl");
    for (const SettingFlag& flag : flags) {
      const auto kept = saved->find(flag.name);
      if (kept == saved->end()) continue;
      const std::string& value = all_.insert(*kept).first->second;
      if (flag.kind == Kind::text) require_same(flag.name, kept->second, value);
    }
  }
  all_.insert({{"env", "CartPole-v1"}, {"algo", "ppo"}});
  const std::string& algo = text("algo");
  const AlgorithmChoice& algorithm = find_algorithm(algo);
  Settings fallback = defaults_for(text("env"), algo);
  for (const auto& [name, value] : given) {
    const bool is_for_all = name == "env" || name == "algo" || name == "envs" || name == "max-lag";
    if (is_for_all || fallback.contains(name) || (name == "batch" && algorithm.takes_batch))
      continue;
    throw UsageError(fmt::format("--{} does not apply to --algo {}", name, algo));
  }
  all_.merge(fallback);
  for (const SettingFlag& flag : flags) {
    if (all_.contains(flag.name)) check(flag, text(flag.name));
  }
  if (count("workers") < ranks) all_["workers"] = std::to_string(ranks);
  all_.emplace("envs", std::to_string(std::max<std::int64_t>(
                           1, algorithm.all_environments / count("workers"))));
  // These two throw for a malformed setting, which is better reported before any work is done.
  seed();
  network();
}

double RlSettings::number(const char* name) const { return *parse<double>(text(name)); }

std::optional<int> RlSettings::count_if_set(const char* name) const {
  return all_.contains(name) ? std::optional(static_cast<int>(count(name))) : std::nullopt;
}

std::uint64_t RlSettings::seed() const {
  const std::optional<std::uint64_t> seed = parse<std::uint64_t>(text("seed"));
  if (!seed) refuse("seed", text("seed"), "a whole number from 0 to 2^64 - 1");
  return *seed;
}

rl::MlpOptions RlSettings::network() const {
  if (text("normalize") != "yes" && text("normalize") != "no")
    refuse("normalize", text("normalize"), "yes or no");
  rl::MlpOptions options{.hidden = {}, .normalize = text("normalize") == "yes"};
  std::istringstream widths(text("hidden") + ',');
  for (std::string width; std::getline(widths, width, ',');) {
    const std::int64_t units = parse<std::int64_t>(width).value_or(0);
    if (units < 1 || units > 4096 || options.hidden.size() == 16)
      refuse("hidden", text("hidden"), "up to 16 widths from 1 to 4096, such as 64,64");
    options.hidden.push_back(units);
  }
  return options;
}

rl::AgentOptions RlSettings::agent() const {
  rl::AgentOptions options{.algorithm = find_algorithm(text("algo")).make(*this),
                           .optimizer = optim::Adam{.rate = number("rate"), .epsilon = 1e-5},
                           .gamma = number("gamma"),
                           .lambda = number("lambda"),
                           .value_weight = number("value-weight"),
                           .entropy_weight = number("entropy-weight"),
                           .max_gradient_norm = number("max-gradient-norm"),
                           .reward_scale = number("reward-scale"),
                           .workers = static_cast<int>(count("workers")),
                           .environments = count("envs"),
                           .rollout_steps = count("rollout"),
                           .seed = seed(),
                           .metadata = all_};
  if (options.max_gradient_norm == 0) options.max_gradient_norm.reset();
  options.max_lag = count_if_set("max-lag");
  return options;
}

}  // namespace troupe::cli
