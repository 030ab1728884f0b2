#pragma once

#include <optional>

#include "actors/jobs/training/gradient_workers.hpp"
#include "actors/jobs/training/supervised_job.hpp"

namespace troupe::detail {

/// One job's state, and the coordinator: the worker that steps the crew, validates, logs and saves.
class TrainingLoop final : public SupervisedJob {
 public:
  TrainingLoop(const Supervisor& home, const Graph& graph, Objective objective,
               const Pipeline& batches, TrainingOptions options);

  /// `request_stop`, which also ends a wait for the next batch. From any thread.
  void stop_reading() noexcept;
  const Session& session() const { return crew_.session(); }
  /// Once the team has stopped.
  const TrainingStatus& status() const { return status_; }

 private:
  /// What all ranks have for the next step.
  struct Tally {
    std::int64_t rows = 0;
    std::int64_t rows_before = 0;  // On the ranks before this one.
    bool has_batch = false;
    bool is_stop = false;
  };

  Task<> lead() override;
  JobSettings terms() const;
  Task<> restore();
  Task<> log_start();
  bool should_stop() const;
  bool is_checkpoint_due() const;
  /// Returns whether it reached the end of the epoch.
  Task<bool> train_epoch();
  Task<Tally> tally(const std::optional<Record>& batch);
  /// `batch` is this rank's part of `rows`.
  Task<> take_step(Record batch, std::int64_t rows);
  void require_finite_loss() const;
  Task<> finish_epoch();
  Task<> validate();
  Task<> save();
  Task<> call(const TrainingHook& hook);

  Graph graph_;
  Objective objective_;
  TrainingOptions options_;
  Crew crew_;
  std::vector<Variable> variables_;  // As they were at first: the graph may grow.
  std::vector<Variable> weights_;
  InputStage batches_;
  std::optional<InputStage> validation_;

  TrainingStatus status_;
  bool is_stopping_ = false;  // The ranks have agreed to.
  std::int64_t restarts_elsewhere_ = 0;
  bool is_saved_ = false;
  bool is_validated_ = false;
  std::int64_t rows_trained_ = 0;
  std::chrono::duration<double> time_training_{};
  double loss_sum_ = 0;  // Since it was last logged.
  int loss_count_ = 0;
};

}  // namespace troupe::detail
