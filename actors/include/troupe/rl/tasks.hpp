#pragma once

#include <string>
#include <string_view>

#include <troupe/rl/environment.hpp>

namespace troupe::rl {

/// "CartPole-v1", "Pendulum-v1" or "Acrobot-v1", with Gymnasium's dynamics and limits.
EnvironmentSpec builtin(std::string_view name);

struct GymnasiumOptions {
  /// An interpreter that has Gymnasium. By default, `TROUPE_PYTHON` or else `python3`.
  std::string python;
};

/// What `gymnasium.make(id)` makes. Each worker keeps its environments in a child process, whose
/// death or exception is the worker's failure. This starts one to ask for the spaces, and blocks.
EnvironmentSpec gymnasium(const Runtime& runtime, const std::string& id,
                          const GymnasiumOptions& options = {});

}  // namespace troupe::rl
