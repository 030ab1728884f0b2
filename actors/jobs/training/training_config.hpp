#pragma once

#include <troupe/training.hpp>

#include "actors/runtime/agreement.hpp"

namespace troupe::detail {

/// The arguments of a `Training`, once they have been checked.
struct TrainingConfig {
  /// Throws `Errc::invalid_argument` for arguments that no training can run with.
  TrainingConfig(Graph given_graph, Objective given_objective, TrainingOptions given_options,
                 bool has_other_ranks);

  /// What the ranks of a cluster must have in common, apart from their pipelines.
  JobSettings job_settings() const;

  Graph graph;
  Objective objective;
  TrainingOptions options;
};

}  // namespace troupe::detail
