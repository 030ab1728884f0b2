#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <troupe/rl/agent.hpp>
#include <troupe/rl/tasks.hpp>

/// An agent's network and options, chosen by name and as text, with defaults that suit the task.
/// These are the flags of `troupe rl`, and the keywords of Python's `troupe.rl.Agent`.
namespace troupe::rl {

/// One of the settings. Checkpoints keep them all, in their metadata.
struct Setting {
  /// A resumed run must keep a `text`, and a `list`, whose items are lines. It may change the
  /// others.
  enum class Kind : std::uint8_t { text, list, word, count, number };

  const char* name;
  Kind kind;
  const char* help;
  double least = 0;  ///< With `most`, the range of a count or a number.
  double most = 0;
};

std::span<const Setting> all_settings();

// The setting "env" is the name of a `builtin` task, or else starts with one of these.
inline constexpr std::string_view gym_prefix = "gym:";        ///< Then an id for `gymnasium`.
inline constexpr std::string_view python_prefix = "python:";  ///< A Python program makes it.

struct SettingsOptions {
  /// The settings are for an evaluation, whose task, arguments, wrappers and seed may differ from
  /// the checkpoint's.
  bool evaluates = false;
  /// How messages spell a setting's name, and "logdir". By default, as it is.
  std::function<std::string(std::string_view)> spell{};
  Tensor saved_network{};  ///< `rl::saved_network` of the checkpoint, if there is one.
};

/// If the setting "model" was an ONNX file, the network that `checkpoint` keeps, so that the file
/// is no longer needed. Otherwise null.
Tensor saved_network(const Checkpoint& checkpoint);

/// The settings of one run. Each is the chosen one, or else the checkpoint's, or else the default
/// for the task, the algorithm and the model. A bad one throws `Errc::invalid_argument`.
class Settings {
 public:
  /// Checks whatever it can without the environment, which may be slow to start. `saved` is the
  /// metadata of the checkpoint, if the run resumes from one or evaluates one. It blocks while it
  /// reads a "model" that is an ONNX file.
  Settings(Metadata chosen, const std::optional<Metadata>& saved, SettingsOptions options = {});

  /// Has the `arguments`, `wrappers`, `flatten_observations` and `joint_actions` of the task.
  GymnasiumOptions gymnasium_options() const;
  /// Completes the defaults that depend on the environment, and checks that the network suits it.
  /// By default there are at most `most_workers` workers. Each of `ranks` has at least one.
  void complete(const EnvironmentSpec& spec, int most_workers, int ranks = 1);

  /// Before `complete`, only those that say which task and algorithm it is, and the seed, are
  /// final.
  const Metadata& all() const noexcept { return all_; }
  // These throw `Errc::not_found` if the setting is not set.
  const std::string& text(std::string_view name) const;
  double number(std::string_view name) const;
  std::int64_t count(std::string_view name) const;
  /// For the agent, and for the `Graph` that `model` is given.
  std::uint64_t seed() const;

  // These need `complete`, and may be called any number of times.
  Model model(const Graph& graph) const;
  /// The options' metadata has all the settings, so that checkpoints keep them.
  AgentOptions agent(std::int64_t max_steps) const;

 private:
  std::string spell(std::string_view name) const;
  [[noreturn]] void refuse(std::string_view name, std::string_view text,
                           std::string_view wanted) const;
  void require_same(std::string_view what, const std::string& saved,
                    const std::string& given) const;
  void require_one_of(const char* name, const std::vector<std::string_view>& words) const;
  void check(const Setting& setting) const;
  Metadata arguments_in(const Metadata& settings) const;
  void inherit(const Metadata& saved);
  void load_network(const std::optional<Metadata>& saved);
  void add_defaults(const std::string& model);
  void check_model() const;
  bool is_on(const char* name) const { return text(name) == "yes"; }
  std::vector<std::int64_t> hidden() const;
  const EnvironmentSpec& environment() const;

  SettingsOptions options_;
  Metadata chosen_;
  Metadata before_defaults_;  // What was chosen or inherited.
  Metadata all_;
  std::optional<EnvironmentSpec> environment_;
  Tensor network_file_;
  std::optional<OnnxModel> network_;
};

}  // namespace troupe::rl
