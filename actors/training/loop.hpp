#pragma once

#include <optional>

#include "actors/training/crew.hpp"
#include "actors/training/supervised_job.hpp"

namespace troupe::detail {

/// One job's state, and the coordinator: the worker that steps the crew, validates, logs and saves.
class TrainingLoop final : public SupervisedJob {
 public:
  TrainingLoop(const Supervisor& home, const Graph& graph, Objective objective,
               const Pipeline& batches, TrainingOptions options);

  const Session& session() const { return crew_.session(); }
  /// Once the team has stopped.
  const TrainingStatus& status() const { return status_; }

 private:
  Task<> lead() override;
  Task<> restore();
  Task<> log_start();
  bool should_stop() const;
  /// Returns whether it reached the end of the epoch.
  Task<bool> train_epoch();
  Task<> take_step(Record batch);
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
  bool is_saved_ = false;
  bool is_validated_ = false;
  std::int64_t rows_trained_ = 0;
  std::chrono::duration<double> time_training_{};
  double loss_sum_ = 0;  // Since it was last logged.
  int loss_count_ = 0;
};

}  // namespace troupe::detail
