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
  std::string python{};
  std::optional<std::int64_t> max_episode_steps{};  ///< Replaces the environment's own time limit.
  /// `gymnasium` fails if Python takes longer than this to start and make an environment.
  std::chrono::nanoseconds start_deadline = std::chrono::minutes(5);
};

/// The environment that Python's `gymnasium.make(id)` makes. This call blocks while it starts a
/// Python process to ask for the spaces.
///
/// Each worker keeps its environments in a child process of its own, and fails if that process dies
/// or raises an exception. The error's message is then one line, an empty line, and the traceback.
EnvironmentSpec gymnasium(const Runtime& runtime, const std::string& id,
                          const GymnasiumOptions& options = {});

}  // namespace troupe::rl
