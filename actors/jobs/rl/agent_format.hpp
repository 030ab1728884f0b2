#pragma once

#include <cstdint>

// What an agent's checkpoint holds besides the user's variables. docs/files.md describes it.
namespace troupe::detail {

inline constexpr std::int64_t agent_format = 3;
inline constexpr const char* agent_format_key = "agent.format";
inline constexpr const char* agent_version_key = "agent.version";
inline constexpr const char* agent_episodes_key = "agent.episodes";
inline constexpr const char* returns_name = "agent/returns";          // Of the last 100 episodes.
inline constexpr const char* algorithm_prefix = "agent/algorithm/";   // Of `BaseAlgorithm::save`.
inline constexpr const char* eval_return_name = "agent/eval_return";  // Only in the best one.

// The variable in which `rl::Settings` keeps an ONNX network, as the bytes of its file.
inline constexpr const char* network_file_name = "network_file";

// The variables of `rl::box_policy`. Format 1 has only the first.
inline constexpr const char* log_deviation_name = "log_deviation";
inline constexpr const char* action_center_name = "action_center";
inline constexpr const char* action_scale_name = "action_scale";

}  // namespace troupe::detail
