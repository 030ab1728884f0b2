#pragma once

#include "rl_task.hpp"

namespace troupe::cli {

/// `troupe rl --eval`: runs episodes with the most likely actions of a checkpoint's policy, and
/// prints their returns. Returns the exit status.
int evaluate_agent(const Runtime& runtime, const RlOptions& options);

/// Writes a video of one frame beside `--video`, and removes it. Whatever would prevent a video
/// then does so before the training.
void try_video(const Runtime& runtime, const RlOptions& options, const rl::EnvironmentSpec& spec);
/// Plays one episode with the weights of `session`, and writes `--video`.
void record_video(const Runtime& runtime, const RlOptions& options, const rl::Settings& settings,
                  const Session& session, const rl::Model& model, const rl::EnvironmentSpec& spec);

/// The mean return at which the task counts as solved, if one is known.
std::optional<double> target_return(const RlOptions& options, const rl::EnvironmentSpec& spec);
/// Such as "mean return 475.0".
std::string return_text(const std::optional<double>& mean);

}  // namespace troupe::cli
