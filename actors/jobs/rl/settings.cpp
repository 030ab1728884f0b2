#include <troupe/rl/settings.hpp>

#include <fmt/format.h>

#include <charconv>
#include <cmath>
#include <set>
#include <sstream>

#include "actors/jobs/rl/agent_format.hpp"
#include "actors/jobs/rl/onnx_inputs.hpp"
#include "actors/jobs/rl/settings_tables.hpp"
#include "engine/tensor/fail.hpp"
#include "io/onnx/export/write_onnx.hpp"
#include "io/onnx/standalone.hpp"

namespace troupe::rl {

using namespace detail;

namespace {

constexpr std::int64_t widest_layer = 4096;

template <class T>
std::optional<T> parse_setting(std::string_view text) {
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(value)
                                                                  : std::nullopt;
}

/// `name` has been checked.
const AlgorithmChoice& algorithm_named(std::string_view name) {
  return *std::ranges::find(algorithm_choices(), name, &AlgorithmChoice::name);
}

std::vector<std::string> items_of(const Metadata& settings, const char* name) {
  std::vector<std::string> items;
  std::istringstream lines(settings.contains(name) ? settings.at(name) : "");
  for (std::string line; std::getline(lines, line);) items.push_back(line);
  return items;
}

std::string list_text(const Metadata& settings, const char* name) {
  return fmt::format("[{}]", fmt::join(items_of(settings, name), ", "));
}

bool names_onnx_file(const Metadata& settings) {
  return settings.contains("model") && settings.at("model").ends_with(".onnx");
}

}  // namespace

Tensor saved_network(const Checkpoint& checkpoint) {
  const auto found = checkpoint.tensors.find(network_file_name);
  return found == checkpoint.tensors.end() ? Tensor() : found->second;
}

Settings::Settings(Metadata chosen, const std::optional<Metadata>& saved, SettingsOptions options)
    : options_(std::move(options)), chosen_(std::move(chosen)), all_(chosen_) {
  for (const auto& [name, value] : chosen_) {
    if (std::ranges::count(all_settings(), name, &Setting::name) == 0)
      fail(Errc::invalid_argument, "there is no setting {}", spell(name));
  }
  if (saved) inherit(*saved);
  all_.insert({{"env", "CartPole-v1"}, {"algo", "ppo"}});
  before_defaults_ = all_;
  std::vector<std::string_view> algorithms;
  for (const AlgorithmChoice& choice : algorithm_choices()) algorithms.push_back(choice.name);
  require_one_of("algo", algorithms);
  add_defaults({});

  const std::string& task = text("env");
  for (const char* name : {"env-arg", "wrapper"}) {
    if (task.starts_with(gym_prefix) || task.starts_with(python_prefix)) break;
    if (items_of(all_, name).empty()) continue;
    fail(Errc::invalid_argument, "{} needs a Gymnasium task, such as gym:{}", spell(name), task);
  }
  arguments_in(all_);
  if (names_onnx_file(all_)) load_network(saved);
}

void Settings::load_network(const std::optional<Metadata>& saved) {
  const std::string& path = text("model");
  const bool was_saved = saved && names_onnx_file(*saved);
  if (was_saved && !options_.saved_network)
    fail(Errc::invalid_argument, "the checkpoint lacks its network, {}", saved->at("model"));
  // The command that began a run also resumes it, even if the file has gone since.
  std::error_code ignored;
  const bool uses_saved =
      was_saved && (!chosen_.contains("model") ||
                    (path == saved->at("model") && !std::filesystem::exists(path, ignored)));
  try {
    network_file_ = uses_saved ? options_.saved_network : detail::onnx::read_standalone(path);
    network_ = parse_onnx(network_file_.bytes());
  } catch (const Error& error) {
    if (error.code() == Errc::out_of_memory) throw;
    fail(Errc::invalid_argument, "{}: {}", spell("model"), error.description());
  }
  if (!was_saved || std::ranges::equal(network_file_.bytes(), options_.saved_network.bytes()))
    return;
  fail(Errc::invalid_argument,
       "the log directory has a run that began with another network, or other weights, than {} has "
       "now. Leave "
       "out {} to resume that run, or use another {} to start afresh",
       path, spell("model"), spell("logdir"));
}

GymnasiumOptions Settings::gymnasium_options() const {
  const Metadata arguments = arguments_in(all_);
  return {.arguments = {arguments.begin(), arguments.end()},
          .wrappers = items_of(all_, "wrapper"),
          .flatten_observations = is_on("flatten-observations"),
          .joint_actions = is_on("joint-actions")};
}

void Settings::complete(const EnvironmentSpec& spec, int most_workers, int ranks) {
  if (std::min(most_workers, ranks) < 1)
    fail(Errc::invalid_argument, "settings need most_workers and ranks of at least 1");
  environment_ = spec;
  all_ = before_defaults_;
  // An ONNX network has the defaults of the standard one that it is most like.
  const char* plain = has_images(spec) ? "cnn" : "mlp";
  all_.emplace("model", plain);
  const std::string kind = !network_ ? text("model") : is_recurrent(*network_) ? "lstm" : plain;
  // Only convolutions come before the layers that are added to it.
  if (network_ && kind == "lstm" && !has_images(spec)) all_.emplace("hidden", "64,64");
  add_defaults(kind);
  const AlgorithmChoice& algorithm = algorithm_named(text("algo"));
  if (kind == "lstm" && algorithm.heads != Heads::policy_and_value) {
    fail(Errc::invalid_argument, "{} {} needs a model that is not recurrent", spell("algo"),
         algorithm.name);
  }
  check_model();

  const int environments = algorithm.all_environments;
  all_.emplace("workers", std::to_string(std::min(most_workers, environments)));
  if (count("workers") < ranks) all_["workers"] = std::to_string(ranks);
  all_.emplace("envs", std::to_string(std::max<std::int64_t>(1, environments / count("workers"))));
}

// A network that does not suit the task is refused before a log directory is made for it.
void Settings::check_model() const {
  const Graph graph;
  try {
    const Model trial = model(graph);
    if (network_) detail::onnx::require_writable(policy_signature(trial, environment()));
  } catch (const Error& error) {
    if (error.code() == Errc::out_of_memory) throw;
    fail(Errc::invalid_argument, "{} {} with {} {}: {}", spell("algo"), text("algo"),
         spell("model"), text("model"), error.message());
  }
  if (!network_ || !graph.scope("value").variables().empty() ||
      !graph.scope("critic0").variables().empty())
    return;
  for (const char* name : {"hidden", "normalize"}) {
    if (!chosen_.contains(name) || text(name) == "no") continue;
    fail(Errc::invalid_argument, "{} does not apply to {} {}, which needs no standard layers",
         spell(name), spell("model"), text("model"));
  }
}

std::string Settings::spell(std::string_view name) const {
  return options_.spell ? options_.spell(name) : std::string(name);
}

void Settings::refuse(std::string_view name, std::string_view text, std::string_view wanted) const {
  fail(Errc::invalid_argument, "{}: \"{}\" is not {}", spell(name), text, wanted);
}

void Settings::require_same(std::string_view what, const std::string& saved,
                            const std::string& given) const {
  if (saved == given || options_.evaluates) return;
  fail(Errc::invalid_argument,
       "the log directory has a run whose {} is {}, not {}. Use another {} to start afresh", what,
       saved, given, spell("logdir"));
}

void Settings::require_one_of(const char* name, const std::vector<std::string_view>& words) const {
  if (std::ranges::count(words, text(name)) > 0) return;
  refuse(name, text(name),
         fmt::format("{} or {}", fmt::join(std::span(words).first(words.size() - 1), ", "),
                     words.back()));
}

void Settings::check(const Setting& setting) const {
  const bool is_count = setting.kind == Setting::Kind::count;
  if (!is_count && setting.kind != Setting::Kind::number) return;
  const double value = parse_setting<double>(text(setting.name)).value_or(std::nan(""));
  if (value >= setting.least && value <= setting.most && (!is_count || value == std::floor(value)))
    return;
  refuse(setting.name, text(setting.name),
         fmt::format("a {}number from {} to {}", is_count ? "whole " : "", setting.least,
                     setting.most));
}

Metadata Settings::arguments_in(const Metadata& settings) const {
  Metadata arguments;
  for (const std::string& item : items_of(settings, "env-arg")) {
    const std::size_t sign = item.find('=');
    if (sign == 0 || sign == std::string::npos) refuse("env-arg", item, "KEY=VALUE");
    if (!arguments.emplace(item.substr(0, sign), item.substr(sign + 1)).second)
      fail(Errc::invalid_argument, "{} gives {} twice", spell("env-arg"), item.substr(0, sign));
  }
  return arguments;
}

void Settings::inherit(const Metadata& saved) {
  if (!saved.contains("algo"))
    fail(Errc::invalid_argument, "the checkpoint is not one of troupe rl");
  Metadata all = saved;
  // A checkpoint from before there was a choice of models was trained with these.
  if (!all.contains("model"))
    all.insert({{"model", "mlp"},
                {"normalize-rewards", "no"},
                {"flatten-observations", "yes"},
                {"joint-actions", "yes"}});
  // The arguments are merged by key.
  Metadata arguments = arguments_in(all_);
  const Metadata before = arguments_in(all);
  arguments.insert(before.begin(), before.end());
  std::vector<std::string> items;
  items.reserve(arguments.size());
  for (const auto& [key, value] : arguments) {
    require_same(spell("env-arg") + ' ' + key, before.contains(key) ? before.at(key) : "unset",
                 value);
    items.push_back(fmt::format("{}={}", key, value));
  }
  if (!items.empty()) all_["env-arg"] = fmt::to_string(fmt::join(items, "\n"));

  if (all_.contains("wrapper"))
    require_same("list of wrappers", list_text(all, "wrapper"), list_text(all_, "wrapper"));
  for (const Setting& setting : all_settings()) {
    const auto kept = all.find(setting.name);
    if (kept == all.end()) continue;
    const std::string& value = all_.insert(*kept).first->second;
    if (setting.kind != Setting::Kind::text) continue;
    // ONNX files are compared by their contents.
    if (kept->first == "model" && names_onnx_file(all) && names_onnx_file(all_)) continue;
    std::string noun = spell(setting.name);
    require_same(noun.erase(0, noun.find_first_not_of('-')), kept->second, value);
  }
}

void Settings::add_defaults(const std::string& model) {
  const std::string& algo = text("algo");
  Metadata fallback = default_settings(text("env"), algo, model);
  if (network_) fallback.erase("lstm-units");
  const std::set<std::string_view> for_all{"env",     "algo",    "model", "env-arg",
                                           "wrapper", "workers", "envs",  "max-lag"};
  for (const auto& [name, value] : chosen_) {
    if (for_all.contains(name) || fallback.contains(name) ||
        (name == "batch" && algorithm_named(algo).takes_batch))
      continue;
    fail(Errc::invalid_argument, "{} does not apply to {} {}", spell(name),
         spell(model.empty() ? "algo" : "model"), model.empty() ? algo : text("model"));
  }
  all_.merge(fallback);
  for (const Setting& setting : all_settings()) {
    if (all_.contains(setting.name)) check(setting);
  }
  if (all_.contains("model") && !names_onnx_file(all_) &&
      std::ranges::count(std::array{"mlp", "cnn", "lstm"}, text("model")) == 0)
    refuse("model", text("model"), "mlp, cnn or lstm, or a file whose name ends in .onnx");
  require_one_of("rate-schedule", {"constant", "linear"});
  for (const char* name :
       {"normalize", "normalize-rewards", "flatten-observations", "joint-actions"})
    require_one_of(name, {"yes", "no"});
  seed();
  hidden();
  if (model != "lstm" || network_) return;
  const std::int64_t units = parse_setting<std::int64_t>(text("lstm-units")).value_or(0);
  if (units < 1 || units > widest_layer)
    refuse("lstm-units", text("lstm-units"), "a whole number from 1 to 4096");
}

const std::string& Settings::text(std::string_view name) const {
  const auto found = all_.find(name);
  if (found == all_.end()) fail(Errc::not_found, "{} is not set", spell(name));
  return found->second;
}

double Settings::number(std::string_view name) const {
  const std::optional<double> number = parse_setting<double>(text(name));
  if (!number) refuse(name, text(name), "a number");
  return *number;
}

std::int64_t Settings::count(std::string_view name) const {
  const double count = number(name);
  if (count != std::floor(count) || std::abs(count) > 0x1p53)
    refuse(name, text(name), "a whole number of at most 2^53");
  return static_cast<std::int64_t>(count);
}

std::uint64_t Settings::seed() const {
  const std::optional<std::uint64_t> seed = parse_setting<std::uint64_t>(text("seed"));
  if (!seed) refuse("seed", text("seed"), "a whole number from 0 to 2^64 - 1");
  return *seed;
}

std::vector<std::int64_t> Settings::hidden() const {
  std::vector<std::int64_t> layers;
  if (text("hidden") == "none") return layers;
  std::istringstream widths(text("hidden") + ',');
  for (std::string width; std::getline(widths, width, ',');) {
    const std::int64_t units = parse_setting<std::int64_t>(width).value_or(0);
    if (units < 1 || units > widest_layer || layers.size() == 16)
      refuse("hidden", text("hidden"), "up to 16 widths from 1 to 4096, such as 64,64, or none");
    layers.push_back(units);
  }
  return layers;
}

const EnvironmentSpec& Settings::environment() const {
  if (!environment_) fail(Errc::invalid_argument, "the settings need a call of complete first");
  return *environment_;
}

Model Settings::model(const Graph& graph) const {
  const EnvironmentSpec& spec = environment();
  const MlpOptions layers{.hidden = hidden(),
                          .normalize = is_on("normalize"),
                          .heads = algorithm_named(text("algo")).heads};
  if (network_) {
    graph.variable(network_file_name, network_file_, {.trainable = false});
    return onnx_model(graph, spec, *network_, layers);
  }
  if (text("model") == "mlp") return mlp(graph, spec, layers);
  if (text("model") == "cnn") return cnn(graph, spec, layers);
  return lstm(graph, spec, layers, count("lstm-units"));
}

AgentOptions Settings::agent(std::int64_t max_steps) const {
  environment();
  AgentOptions options{.algorithm = algorithm_named(text("algo")).make(*this),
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
  options.max_lag = count_if_set(*this, "max-lag");
  return options;
}

}  // namespace troupe::rl
