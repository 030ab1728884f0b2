#pragma once

#include <troupe/rl/settings.hpp>

#include "options.hpp"

namespace troupe::cli {

/// The complete settings of one `troupe rl` run, and the environment that they name.
struct RlTask {
  struct Ranks {
    int count;
    int threads;  ///< Of each.
  };

  /// `saved` and `saved_network` are of the checkpoint, if there is one. It blocks while it finds
  /// the environment.
  RlTask(const Runtime& runtime, const RlOptions& options, const std::optional<Metadata>& saved,
         const Tensor& saved_network, Ranks ranks);

  rl::Settings settings;
  rl::EnvironmentSpec environment;
};

/// The task of `settings`, with the time limit of `--max-episode-steps`, and able to render for
/// `--video`.
rl::EnvironmentSpec environment_to_watch(const Runtime& runtime, const RlOptions& options,
                                         const rl::Settings& settings);

}  // namespace troupe::cli
