#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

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
  /// Keyword arguments for `make`. A value that is a Python literal, or JSON's `true`, `false` or
  /// `null`, is read as that. Any other is text. None is run as code.
  std::map<std::string, std::string> arguments{};
  /// Applied in order. Each is a name in `gymnasium.wrappers`, or `module.Name` or `module:Name`,
  /// and may have literal arguments, as in "FrameStackObservation(4)".
  std::vector<std::string> wrappers{};
  bool renders = false;  ///< Passes `render_mode="rgb_array"`, which `render` needs.
  /// Makes a `Dict` or `Tuple` observation one flat vector, and looks for no action mask.
  bool flatten_observations = false;
  /// Makes all the discrete choices of an action one choice, among their combinations.
  bool joint_actions = false;
};

/// The environment that Python's `gymnasium.make(id)` makes. The id "vector:ID" uses
/// `gymnasium.make_vec` instead, and "envpool:ID" uses EnvPool. This call blocks while it starts a
/// Python process, which makes and resets one environment to find the spaces.
///
/// Each worker keeps its environments in a child process of its own, and fails if that process dies
/// or raises an exception. The error's message is then one line, an empty line, and the traceback.
EnvironmentSpec gymnasium(const Runtime& runtime, const std::string& id,
                          const GymnasiumOptions& options = {});

}  // namespace troupe::rl
