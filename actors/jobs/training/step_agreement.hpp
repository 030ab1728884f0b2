#pragma once

#include <cstdint>
#include <optional>

#include "actors/net/channel.hpp"

// Before each training step, the ranks of a cluster tell each other what they have. All of them
// then take the step, end the epoch or stop together, so that none waits for gradients in vain.
namespace troupe::detail {

/// What one rank has before a step.
struct StepReport {
  bool has_batch = false;  ///< False at the end of the epoch. A batch may have no rows on a rank.
  std::int64_t rows = 0;
  bool is_stop_requested = false;
  std::int64_t worker_restarts = 0;
};

/// What all ranks have together. The batch is the ranks' rows, in order of rank.
struct NextStep {
  bool has_batch = false;  ///< Some rank has one.
  std::int64_t rows = 0;
  std::int64_t rows_on_lower_ranks = 0;
  bool must_stop = false;  ///< Some rank has been asked to stop.
  std::int64_t restarts_on_other_ranks = 0;
};

/// A collective, which takes one all-reduce. With no `ranks`, the result is that of `own` alone.
Task<NextStep> agree_on_next_step(const std::optional<Channel>& ranks, StepReport own);

}  // namespace troupe::detail
