#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include <troupe/checkpoint.hpp>

#include "dataset.hpp"
#include "options.hpp"

namespace troupe::cli {

/// The settings that a checkpoint of `troupe train` carries.
struct Job {
  std::string model;
  std::string data;  ///< What tells its data set from any other.
  std::uint64_t seed = 0;
  std::int64_t batch = 0;
  int workers = 0;
  /// A run that release 0.1 began has none, and its data is read as it was then.
  std::optional<std::string> task;
  std::int64_t epochs = 0;  ///< It is not saved.

  /// How to read the data, so that a resumed run gets its own rows again.
  static DatasetOptions reading(const TrainOptions& options,
                                const std::optional<Checkpoint>& resumed);
  /// `options.reading` is what `dataset` was read with. Throws `UsageError` if `resumed` is of
  /// another job.
  static Job from(const TrainOptions& options, const Dataset& dataset,
                  const std::optional<Checkpoint>& resumed);

  Metadata metadata() const;
};

}  // namespace troupe::cli
