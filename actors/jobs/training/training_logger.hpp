#pragma once

#include <optional>
#include <vector>

#include "actors/jobs/training/training_config.hpp"

namespace troupe::detail {

/// Writes the summaries of a training as a whole. The gradient workers write their own.
class TrainingLogger {
 public:
  /// It writes nothing without `logs`, or on a rank that is not the chief. `config` must outlive
  /// the logger.
  TrainingLogger(const TrainingConfig& config, std::optional<SummaryWriter> logs, bool is_chief);

  /// Writes the graph, and marks the step from which this run replaces what earlier runs logged.
  Task<> log_start(std::int64_t first_step) const;
  /// Call it after each step. Every `log_every` steps it writes the mean of the steps' losses.
  Task<> log_step(const TrainingStatus& status);
  /// Writes the validation metrics, the speed, and a histogram of each trainable variable.
  Task<> log_epoch(const TrainingStatus& status, VariableStore store) const;

 private:
  bool is_writing() const { return logs_ && is_chief_; }

  const TrainingConfig& config_;
  std::optional<SummaryWriter> logs_;
  bool is_chief_;
  std::vector<Variable> weights_;  // Listed once, since the user's graph may grow.
  // Of the steps since the loss was last written.
  double loss_sum_ = 0;
  int loss_count_ = 0;
};

}  // namespace troupe::detail
