#pragma once

#include <optional>
#include <vector>

#include "actors/jobs/training/checkpointer.hpp"
#include "actors/jobs/training/training_config.hpp"

namespace troupe::detail {

/// What a training's checkpoint holds, and when one is due. A checkpoint has all variables, and the
/// position in the data as a step, an epoch and a row of that epoch.
class TrainingCheckpoints {
 public:
  /// It saves the variables that the graph has now, so make it after the optimizer. `config` and
  /// `checkpointer` must outlive it.
  TrainingCheckpoints(const TrainingConfig& config, Checkpointer& checkpointer, VariableStore store,
                      std::optional<Channel> ranks);

  /// A collective. Restores the variables, and the position in `status`, from the newest
  /// checkpoint. If there is none, every rank gets the initial variables of rank 0.
  Task<> restore(TrainingStatus& status);
  /// Starts to write a checkpoint on the chief. On other ranks it only notes that `status.step` is
  /// saved, so that all ranks agree on when the next checkpoint is due.
  Task<> begin_save(const TrainingStatus& status, SummaryWriter logs);

  bool is_saved(std::int64_t step) const { return saved_step_ == step; }
  /// Whether `checkpoint_every` asks for a checkpoint of `step` that has not been begun.
  bool is_due(std::int64_t step) const;

 private:
  const TrainingOptions& options_;
  Checkpointer& checkpointer_;
  VariableStore store_;
  std::optional<Channel> ranks_;
  std::vector<Variable> variables_;
  std::optional<std::int64_t> saved_step_;
};

}  // namespace troupe::detail
