#pragma once

#include <chrono>

#include "actors/jobs/training/gradient_workers.hpp"
#include "actors/jobs/training/supervised_job.hpp"
#include "actors/jobs/training/training_checkpoints.hpp"
#include "actors/jobs/training/training_config.hpp"
#include "actors/jobs/training/training_logger.hpp"
#include "actors/jobs/training/validator.hpp"

namespace troupe::detail {

/// The coordinator of a `Training`. It goes through the epochs and their batches, and decides when
/// each of its parts runs: the gradient workers, the validator, the logger and the checkpoints.
class TrainingLoop final : public SupervisedJob {
 public:
  TrainingLoop(const Supervisor& root, const Graph& graph, Objective objective,
               const Pipeline& batches, TrainingOptions options);

  /// Requests a stop, and ends any wait for the next batch. It may be called from any thread.
  void stop_reading() noexcept;
  const Session& session() const { return workers_.session(); }
  /// Read it only after the run has ended.
  const TrainingStatus& status() const { return status_; }

 private:
  Task<> coordinate(Worker self) override;
  JobSettings job_settings() const;
  bool should_stop() const;
  /// Returns true at the end of the epoch, and false if it had to stop before that.
  Task<bool> train_epoch();
  /// `own_rows` is this rank's part of a batch of `all_rows` rows.
  Task<> take_step(Record own_rows, std::int64_t all_rows);
  void require_finite_loss() const;
  Task<> finish_epoch();
  Task<> validate();
  Task<> save();
  Task<> call_hook(const TrainingHook& hook);

  TrainingConfig config_;
  const TrainingOptions& options_ = config_.options;
  GradientWorkers workers_;
  InputStage batches_;
  Validator validator_;
  TrainingCheckpoints checkpoints_;
  TrainingLogger logger_;

  TrainingStatus status_;
  bool have_agreed_to_stop_ = false;
  std::int64_t restarts_on_other_ranks_ = 0;
  bool is_validated_ = false;  // The metrics in `status_` are those of the present weights.
  // For `rows_per_second`. The time leaves out validating, saving and hooks.
  std::int64_t rows_trained_ = 0;
  std::chrono::duration<double> time_training_{};
};

}  // namespace troupe::detail
