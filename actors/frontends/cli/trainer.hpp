#pragma once

#include <atomic>

#include <troupe/cluster.hpp>
#include <troupe/training.hpp>

#include "train_settings.hpp"
#include "progress.hpp"

namespace troupe::cli {

inline constexpr const char* test_loss = "loss/test";

/// How well a model does on the test rows.
struct Score {
  std::string name;  ///< "accuracy" or "rmse".
  double value = 0;

  std::string text() const;
};
Score score_of(const TrainingStatus& status, const Dataset& data);

/// Trains to the last epoch or, once `stop` is not 0, to the end of the step. Whatever goes wrong
/// before the first step is a `UsageError`.
TrainingStatus train_network(const Runtime& runtime, const Cluster& cluster,
                             const TrainOptions& options, const Job& job, const Dataset& data,
                             Progress& progress, const std::atomic<int>& stop);

}  // namespace troupe::cli
