#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include <troupe/rl/environment.hpp>
#include <troupe/runtime.hpp>

namespace troupe::rl {

/// "CartPole-v1", "Pendulum-v1" or "Acrobot-v1", with Gymnasium's dynamics and limits.
EnvironmentSpec builtin(std::string_view name);

struct GymnasiumOptions {
  /// An interpreter that has Gymnasium. By default, `TROUPE_PYTHON` or else `python3`.
  std::string python;
  std::optional<std::int64_t> max_episode_steps;  ///< Replaces the environment's own time limit.
  /// `gymnasium` fails if it takes longer to make an environment.
  std::chrono::nanoseconds start_deadline = std::chrono::minutes(5);
};

/// What `gymnasium.make(id)` makes. Each worker keeps its environments in a child process, whose
/// death or exception is the worker's failure. This starts one to ask for the spaces, and blocks.
/// An exception's message is one line, and then an empty line and Python's traceback.
EnvironmentSpec gymnasium(const Runtime& runtime, const std::string& id,
                          const GymnasiumOptions& options = {});

}  // namespace troupe::rl
