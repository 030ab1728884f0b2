#pragma once

#include <troupe/cluster.hpp>
#include <troupe/training.hpp>

#include "job_runner.hpp"
#include "train_settings.hpp"

namespace troupe::cli {

inline constexpr const char* test_loss = "loss/test";

/// How well a model does on the test rows.
struct Score {
  std::string name;  ///< "accuracy" or "rmse".
  double value = 0;

  std::string text() const;
};
Score score_of(const TrainingStatus& status, const Dataset& data);

/// Trains to the last epoch or, after a stop signal, to the end of the current step. Then exports
/// the model.
TrainingStatus train_network(const Runtime& runtime, const Cluster& cluster,
                             const TrainOptions& options, const TrainSettings& settings,
                             const Dataset& data, JobRunner& runner);

}  // namespace troupe::cli
