#pragma once

#include <troupe/rl/agent.hpp>

#include "options.hpp"

namespace troupe::cli {

/// The settings of one `troupe rl` run. Each comes from its flag, or else from the checkpoint, or
/// else from the defaults for that task and algorithm.
class RlSettings {
 public:
  /// Throws `UsageError` for a bad one, or if `saved` is of another job. Each rank gets a worker.
  RlSettings(const Settings& given, const std::optional<Checkpoint>& saved, int ranks = 1);

  const std::string& text(const char* name) const { return all_.at(name); }
  std::uint64_t seed() const;
  rl::MlpOptions network() const;
  /// With the settings as its metadata.
  rl::AgentOptions agent() const;

 private:
  double number(const char* name) const;
  std::int64_t count(const char* name) const { return static_cast<std::int64_t>(number(name)); }

  Settings all_;
};

}  // namespace troupe::cli
