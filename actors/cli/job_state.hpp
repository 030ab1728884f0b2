#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include <troupe/batches.hpp>
#include <troupe/checkpoint.hpp>

#include "dataset.hpp"
#include "options.hpp"

namespace troupe::cli {

/// All that a checkpoint holds besides the variables. Random numbers are a function of the seed
/// and the position, so these two are the whole random state.
struct JobState {
  std::string model;
  std::string data;  ///< The type of the training rows.
  std::uint64_t seed = 0;
  std::int64_t batch = 0;
  int workers = 0;
  std::int64_t step = 0;
  InputPosition position;

  /// Where a job starts. Throws `UsageError` if `resumed` is of another job.
  static JobState initial(const TrainOptions& options, const Dataset& dataset,
                          const std::optional<Checkpoint>& resumed);

  Checkpoint checkpoint(NamedTensors variables) const;
};

}  // namespace troupe::cli
