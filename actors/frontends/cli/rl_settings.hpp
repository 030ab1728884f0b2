#pragma once

#include <troupe/rl/agent.hpp>

#include "options.hpp"

namespace troupe::cli {

/// The settings of one `troupe rl` run. Each comes from its flag, or else from the checkpoint, or
/// else from the defaults for that task and algorithm.
class RlSettings {
 public:
  /// `saved` is the metadata of the checkpoint, if the run resumes. Throws `UsageError` for a bad
  /// setting, or for a change to one that a resumed run must keep. There are at least `ranks`
  /// workers.
  RlSettings(const Settings& given, const std::optional<Metadata>& saved, int ranks = 1);

  const std::string& text(const char* name) const { return all_.at(name); }
  double number(const char* name) const;
  std::int64_t count(const char* name) const { return static_cast<std::int64_t>(number(name)); }
  std::optional<int> count_if_set(const char* name) const;
  std::uint64_t seed() const;
  rl::MlpOptions network() const;
  /// The options' metadata has all the settings, so that checkpoints keep them.
  rl::AgentOptions agent() const;

 private:
  Settings all_;
};

}  // namespace troupe::cli
