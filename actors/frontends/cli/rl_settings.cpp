#include "rl_settings.hpp"

#include <fmt/format.h>

#include <bit>
#include <charconv>
#include <cmath>
#include <set>
#include <sstream>

#include <troupe/rl/tasks.hpp>

#include "rl_flags.hpp"
#include "setup.hpp"

namespace troupe::cli {
namespace {

using Kind = SettingFlag::Kind;
constexpr std::int64_t widest_layer = 4096;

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
  if (flag.kind != Kind::count && flag.kind != Kind::number) return;
  const double value = parse<double>(text).value_or(std::nan(""));
  const bool is_count = flag.kind == Kind::count;
  if (value >= flag.least && value <= flag.most && (!is_count || value == std::floor(value)))
    return;
  refuse(flag.name, text,
         fmt::format("a {}number from {} to {}", is_count ? "whole " : "", flag.least, flag.most));
}

std::string alternatives(const std::vector<std::string_view>& words) {
  return fmt::format("{} or {}", fmt::join(std::span(words).first(words.size() - 1), ", "),
                     words.back());
}

const AlgorithmChoice& find_algorithm(const std::string& name) {
  std::vector<std::string_view> names;
  for (const AlgorithmChoice& choice : rl_algorithms()) {
    if (choice.name == name) return choice;
    names.push_back(choice.name);
  }
  refuse("algo", name, alternatives(names));
}

std::vector<std::string> items_of(const Settings& settings, const char* name) {
  std::vector<std::string> items;
  std::istringstream lines(settings.contains(name) ? settings.at(name) : "");
  for (std::string line; std::getline(lines, line);) items.push_back(line);
  return items;
}

std::map<std::string, std::string> environment_arguments(const Settings& settings) {
  std::map<std::string, std::string> arguments;
  for (const std::string& item : items_of(settings, "env-arg")) {
    const std::size_t sign = item.find('=');
    if (sign == 0 || sign == std::string::npos) refuse("env-arg", item, "KEY=VALUE");
    if (!arguments.emplace(item.substr(0, sign), item.substr(sign + 1)).second)
      throw UsageError(fmt::format("--env-arg gives {} twice", item.substr(0, sign)));
  }
  return arguments;
}

std::string list_text(const Settings& settings, const char* name) {
  return fmt::format("[{}]", fmt::join(items_of(settings, name), ", "));
}

}  // namespace

RlSettings::RlSettings(const Runtime& runtime, const RlOptions& options,
                       const std::optional<Metadata>& saved, Ranks ranks)
    : runtime_(runtime), options_(options), all_(options.settings) {
  if (saved) inherit(*saved);
  all_.insert({{"env", "CartPole-v1"}, {"algo", "ppo"}});
  // First whatever can be checked without the environment, which may be slow to start.
  const Settings chosen = all_;
  add_defaults({});
  environment_ = find_environment(false);
  all_ = chosen;
  all_.emplace("model", rl::has_images(environment_) ? "cnn" : "mlp");
  add_defaults(text("model"));
  if (text("model") == "lstm" && find_algorithm(text("algo")).heads != rl::Heads::policy_and_value)
    throw UsageError(fmt::format("--algo {} needs a model that is not recurrent", text("algo")));
  // A network that does not suit the task is refused before a log directory is made for it.
  try {
    model(Graph());
  } catch (const Error& error) {
    throw UsageError(
        fmt::format("--algo {} with --model {}: {}", text("algo"), text("model"), error.message()));
  }

  const int environments = find_algorithm(text("algo")).all_environments;
  // Each worker of a Gymnasium task is a process, and more of those than threads only slow it down.
  const auto threads = std::bit_floor(static_cast<unsigned>(ranks.count * ranks.threads));
  const int workers =
      text("env").starts_with(gym_prefix) ? std::min(static_cast<int>(threads), environments) : 4;
  all_.emplace("workers", std::to_string(workers));
  if (count("workers") < ranks.count) all_["workers"] = std::to_string(ranks.count);
  all_.emplace("envs", std::to_string(std::max<std::int64_t>(1, environments / count("workers"))));
}

void RlSettings::inherit(const Metadata& saved) {
  if (!saved.contains("algo")) throw UsageError("the checkpoint is not one of troupe rl");
  Metadata all = saved;
  // A checkpoint from before there was a choice of models was trained with these.
  if (!all.contains("model"))
    all.insert({{"model", "mlp"},
                {"normalize-rewards", "no"},
                {"flatten-observations", "yes"},
                {"joint-actions", "yes"}});
  // The arguments are merged by key. An evaluation may change them, and the task and the seed too.
  std::map<std::string, std::string> arguments = environment_arguments(all_);
  const std::map<std::string, std::string> before = environment_arguments(all);
  arguments.insert(before.begin(), before.end());
  std::vector<std::string> items;
  items.reserve(arguments.size());
  for (const auto& [key, value] : arguments) {
    if (!options_.eval)
      require_same("--env-arg " + key, before.contains(key) ? before.at(key) : "unset", value);
    items.push_back(fmt::format("{}={}", key, value));
  }
  if (!items.empty()) all_["env-arg"] = fmt::to_string(fmt::join(items, "\n"));

  if (all_.contains("wrapper") && !options_.eval)
    require_same("list of wrappers", list_text(all, "wrapper"), list_text(all_, "wrapper"));
  for (const SettingFlag& flag : rl_setting_flags()) {
    const auto kept = all.find(flag.name);
    if (kept == all.end()) continue;
    const std::string& value = all_.insert(*kept).first->second;
    if (flag.kind == Kind::text && !options_.eval) require_same(flag.name, kept->second, value);
  }
}

void RlSettings::add_defaults(std::string_view model) {
  const std::string& algo = text("algo");
  const bool takes_batch = find_algorithm(algo).takes_batch;
  Settings fallback = rl_defaults(text("env"), algo, model);
  const std::set<std::string_view> for_all{"env",     "algo",    "model", "env-arg",
                                           "wrapper", "workers", "envs",  "max-lag"};
  for (const auto& [name, value] : options_.settings) {
    if (for_all.contains(name) || fallback.contains(name) || (name == "batch" && takes_batch))
      continue;
    throw UsageError(fmt::format("--{} does not apply to --{} {}", name,
                                 model.empty() ? "algo" : "model", model.empty() ? algo : model));
  }
  all_.merge(fallback);
  for (const SettingFlag& flag : rl_setting_flags()) {
    if (all_.contains(flag.name)) check(flag, text(flag.name));
  }
  if (all_.contains("model")) require_one_of("model", {"mlp", "cnn", "lstm"});
  require_one_of("rate-schedule", {"constant", "linear"});
  for (const char* name :
       {"normalize", "normalize-rewards", "flatten-observations", "joint-actions"})
    require_one_of(name, {"yes", "no"});
  seed();
  hidden();
}

void RlSettings::require_one_of(const char* name,
                                std::initializer_list<std::string_view> words) const {
  if (std::ranges::count(words, text(name)) == 0) refuse(name, text(name), alternatives(words));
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

std::vector<std::int64_t> RlSettings::hidden() const {
  std::vector<std::int64_t> layers;
  if (text("hidden") == "none") return layers;
  std::istringstream widths(text("hidden") + ',');
  for (std::string width; std::getline(widths, width, ',');) {
    const std::int64_t units = parse<std::int64_t>(width).value_or(0);
    if (units < 1 || units > widest_layer || layers.size() == 16)
      refuse("hidden", text("hidden"), "up to 16 widths from 1 to 4096, such as 64,64, or none");
    layers.push_back(units);
  }
  return layers;
}

rl::EnvironmentSpec RlSettings::find_environment(bool is_watched) const {
  const std::string& name = text("env");
  const auto limit = is_watched || options_.eval ? options_.max_episode_steps : std::nullopt;
  if (!name.starts_with(gym_prefix)) {
    for (const char* flag : {"env-arg", "wrapper"}) {
      if (!items_of(all_, flag).empty())
        throw UsageError(fmt::format("--{} needs a Gymnasium task, such as gym:{}", flag, name));
    }
    rl::EnvironmentSpec spec = errors_as_usage([&] { return rl::builtin(name); });
    if (limit) spec.max_episode_steps = limit;
    return spec;
  }
  const rl::GymnasiumOptions gym{
      .python = options_.python,
      .max_episode_steps = limit,
      .start_deadline = std::chrono::seconds(options_.step_deadline),
      .arguments = environment_arguments(all_),
      .wrappers = items_of(all_, "wrapper"),
      .renders = (is_watched || options_.eval) && !options_.video.empty(),
      .flatten_observations = is_on("flatten-observations"),
      .joint_actions = is_on("joint-actions")};
  return errors_as_usage(
      [&] { return rl::gymnasium(runtime_, name.substr(gym_prefix.size()), gym); });
}

rl::EnvironmentSpec RlSettings::environment_to_watch() const { return find_environment(true); }

rl::Model RlSettings::model(const Graph& graph) const {
  const rl::MlpOptions layers{.hidden = hidden(),
                              .normalize = is_on("normalize"),
                              .heads = find_algorithm(text("algo")).heads};
  if (text("model") == "mlp") return rl::mlp(graph, environment_, layers);
  if (text("model") == "cnn") return rl::cnn(graph, environment_, layers);
  const std::int64_t units = parse<std::int64_t>(text("lstm-units")).value_or(0);
  if (units < 1 || units > widest_layer)
    refuse("lstm-units", text("lstm-units"), "a whole number from 1 to 4096");
  return rl::lstm(graph, environment_, layers, units);
}

rl::AgentOptions RlSettings::agent(std::int64_t max_steps) const {
  rl::AgentOptions options{.algorithm = find_algorithm(text("algo")).make(*this),
                           .optimizer = optim::Adam{.rate = number("rate"), .epsilon = 1e-5},
                           .gamma = number("gamma"),
                           .max_gradient_norm = number("max-gradient-norm"),
                           .reward_scale = number("reward-scale"),
                           .normalize_rewards = is_on("normalize-rewards"),
                           .workers = static_cast<int>(count("workers")),
                           .environments = count("envs"),
                           .rollout_steps = count("rollout"),
                           .seed = seed(),
                           .max_steps = max_steps,
                           .metadata = all_,
                           .hyperparameters = all_};
  if (all_.contains("lambda")) {
    options.lambda = number("lambda");
    options.value_weight = number("value-weight");
    options.entropy_weight = number("entropy-weight");
  }
  if (text("rate-schedule") == "linear")
    options.rate_schedule = optim::linear_decay(number("rate"), 0, max_steps);
  if (options.max_gradient_norm == 0) options.max_gradient_norm.reset();
  options.max_lag = count_if_set("max-lag");
  return options;
}

}  // namespace troupe::cli
