#pragma once

#include <atomic>

#include <troupe/cluster.hpp>
#include <troupe/training.hpp>

#include "job.hpp"
#include "progress.hpp"

namespace troupe::cli {

inline constexpr const char* test_loss = "loss/test";
inline constexpr const char* test_accuracy = "accuracy/test";

/// Trains to the last epoch or, once `stop` is not 0, to the end of the step. Whatever goes wrong
/// before the first step is a `UsageError`.
TrainingStatus train_classifier(const Runtime& runtime, const Cluster& cluster,
                                const TrainOptions& options, const Job& job, const Dataset& data,
                                Progress& progress, const std::atomic<int>& stop);

}  // namespace troupe::cli
