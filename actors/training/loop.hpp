#pragma once

#include <atomic>
#include <optional>

#include <troupe/checkpoint_directory.hpp>

#include "actors/runtime/scheduler.hpp"
#include "actors/training/crew.hpp"

namespace troupe::detail {

/// One job's state, and the coordinator: the worker that steps the crew, validates, logs and saves.
class TrainingLoop : public std::enable_shared_from_this<TrainingLoop> {
 public:
  TrainingLoop(const Supervisor& home, const Graph& graph, Objective objective,
               const Pipeline& batches, TrainingOptions options);

  // From any thread.
  void start();
  void request_stop() noexcept { stop_requested_ = true; }
  /// The coordinator and the crew. It stops when the coordinator ends.
  const Supervisor& team() const { return team_; }
  const Session& session() const { return crew_.session(); }
  const std::optional<SummaryWriter>& logs() const { return logs_; }

  // Once the team has stopped.
  bool is_finished() const { return is_finished_; }
  const TrainingStatus& status() const { return status_; }

 private:
  Task<> coordinate();
  Task<> restore();
  Task<> log_start();
  bool should_stop() const;
  /// Returns whether it reached the end of the epoch.
  Task<bool> train_epoch();
  Task<> take_step(Record batch);
  void require_finite_loss() const;
  Task<> finish_epoch();
  Task<> validate();
  Task<> begin_saving();
  Task<> finish_saving();
  Task<> call(const TrainingHook& hook);

  Graph graph_;
  Objective objective_;
  TrainingOptions options_;
  Supervisor team_;
  Supervisor workers_;
  std::shared_ptr<Clock> clock_;
  std::optional<SummaryWriter> logs_;
  std::optional<CheckpointDirectory> checkpoints_;
  Crew crew_;
  std::vector<Variable> variables_;  // As they were at first: the graph may grow.
  std::vector<Variable> weights_;
  InputStage batches_;
  std::optional<InputStage> validation_;
  std::atomic<bool> started_ = false;
  std::atomic<bool> stop_requested_ = false;

  TrainingStatus status_;
  std::optional<Queue> saving_;  // Closed, with its error if any, when the save in progress ends.
  bool is_saved_ = false;
  bool is_validated_ = false;
  bool is_finished_ = false;
  std::int64_t rows_trained_ = 0;
  std::chrono::duration<double> time_training_{};
  double loss_sum_ = 0;  // Since it was last logged.
  int loss_count_ = 0;
};

}  // namespace troupe::detail
