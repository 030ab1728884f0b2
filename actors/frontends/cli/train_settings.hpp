#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include <troupe/checkpoint.hpp>

#include "dataset.hpp"
#include "options.hpp"

namespace troupe::cli {

/// The settings of one `troupe train` run. Each comes from its flag, or else from the checkpoint,
/// or else from the defaults for the data. `saved` is the metadata of the checkpoint, if the run
/// resumes.
struct TrainSettings {
  std::string model;
  std::string data;  ///< The data set's size, type and checksum, which tell it from any other.
  std::uint64_t seed = 0;
  std::int64_t batch = 0;
  int workers = 0;
  /// Unset for a run that release 0.1 began, whose data is read as that release read it.
  std::optional<std::string> task;
  std::int64_t epochs = 0;  ///< The one setting that checkpoints do not keep.

  /// How to read the data, so that a resumed run gets the same training and test rows as before.
  static DatasetOptions dataset_options(const TrainOptions& options,
                                        const std::optional<Metadata>& saved);
  /// `seed` is the one that `dataset` was read with. Throws `UsageError` if `saved` has another
  /// model, seed or data set.
  static TrainSettings from(const TrainOptions& options, const Dataset& dataset, std::uint64_t seed,
                            const std::optional<Metadata>& saved);

  Metadata metadata() const;
};

}  // namespace troupe::cli
