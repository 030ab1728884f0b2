#pragma once

#include <atomic>
#include <chrono>
#include <optional>

#include "crew.hpp"
#include "job_state.hpp"
#include "progress.hpp"

namespace troupe::cli {

struct TrainResult {
  std::int64_t steps = 0;
  std::int64_t resumed_from_step = 0;
  double loss = 0;  ///< This and the accuracy are of the held-out rows.
  double accuracy = 0;
  double samples_per_second = 0;
  std::int64_t restarts = 0;
};

/// One job of `troupe train`: the input stages, the crew, and a coordinator that steps them,
/// evaluates, logs and saves.
class Trainer {
 public:
  /// Restores the newest checkpoint in `options.logdir`, if any, and proves that logs can be
  /// written there.
  Trainer(Runtime& runtime, const TrainOptions& options, Dataset data, Progress& progress);

  /// Trains to the last epoch or, once `stop` is not 0, to the end of the step. Either way it
  /// leaves a checkpoint and flushed logs.
  TrainResult run(const std::atomic<int>& stop);

 private:
  using Stopwatch = std::chrono::steady_clock;

  std::optional<Checkpoint> load_checkpoint();
  void log_start();
  Task<> coordinate(Queue batches, const std::atomic<int>& stop);
  Task<> take_step(Record batch);
  Task<> finish_epoch();
  Task<> evaluate();
  Task<> begin_saving();
  Task<> finish_saving();
  double rate() const;

  Runtime& runtime_;
  TrainOptions options_;
  Dataset data_;
  Progress& progress_;
  CheckpointDirectory checkpoints_;
  std::optional<Checkpoint> resumed_;
  JobState state_;
  Graph graph_;
  Classifier classifier_;
  Crew crew_;
  std::vector<Value> test_totals_;  // The summed loss, and the number of right answers.
  SummaryWriter logs_;

  TrainResult result_;
  std::optional<Queue> saving_;  // Closed, with its error if any, when the save in progress ends.
  std::int64_t saved_step_;
  std::int64_t evaluated_step_ = -1;
  std::int64_t rows_trained_ = 0;
  Stopwatch::duration time_training_{};
  double loss_sum_ = 0;  // Since it was last logged.
  int loss_count_ = 0;
};

}  // namespace troupe::cli
