#pragma once

#include <troupe/rl/agent.hpp>

#include "options.hpp"

namespace troupe::cli {

/// The settings of one `troupe rl` run. Each comes from its flag, or else from the checkpoint, or
/// else from the defaults for that task and algorithm.
class RlSettings {
 public:
  struct Ranks {
    int count;
    int threads;  ///< Of each.
  };

  /// `saved` is the metadata of the checkpoint, if the run resumes. Throws `UsageError` for a bad
  /// setting, or for a change to one that a resumed run must keep. Each rank has at least one
  /// worker. It blocks while it finds the environment, on which some defaults depend.
  RlSettings(const Runtime& runtime, const RlOptions& options, const std::optional<Metadata>& saved,
             Ranks ranks);

  const std::string& text(const char* name) const { return all_.at(name); }
  double number(const char* name) const;
  std::int64_t count(const char* name) const { return static_cast<std::int64_t>(number(name)); }
  std::optional<int> count_if_set(const char* name) const;
  std::uint64_t seed() const;

  /// The environment for training.
  const rl::EnvironmentSpec& environment() const { return environment_; }
  /// The same task, with the time limit of `--max-episode-steps`, and able to render for `--video`.
  rl::EnvironmentSpec environment_to_watch() const;
  rl::Model model(const Graph& graph) const;
  /// The options' metadata has all the settings, so that checkpoints keep them.
  rl::AgentOptions agent(std::int64_t max_steps) const;

 private:
  void inherit(const Metadata& saved);
  void add_defaults(std::string_view model);
  void require_one_of(const char* name, std::initializer_list<std::string_view> words) const;
  bool is_on(const char* name) const { return text(name) == "yes"; }
  std::vector<std::int64_t> hidden() const;
  rl::EnvironmentSpec find_environment(bool is_watched) const;

  const Runtime& runtime_;
  const RlOptions& options_;
  Settings all_;
  rl::EnvironmentSpec environment_;
};

}  // namespace troupe::cli
