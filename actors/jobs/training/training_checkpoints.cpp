#include "actors/jobs/training/training_checkpoints.hpp"

namespace troupe::detail {

TrainingCheckpoints::TrainingCheckpoints(const TrainingConfig& config, Checkpointer& checkpointer,
                                         VariableStore store, std::optional<Channel> ranks)
    : options_(config.options),
      checkpointer_(checkpointer),
      store_(std::move(store)),
      ranks_(std::move(ranks)),
      variables_(config.graph.variables()) {}

Task<> TrainingCheckpoints::restore(TrainingStatus& status) {
  LatestCheckpoint latest = co_await checkpointer_.load_latest();
  status.skipped_checkpoints = std::move(latest.skipped);
  if (!latest.checkpoint) {
    if (ranks_) co_await share_variables(*ranks_, store_, variables_);
    co_return;
  }
  Checkpoint& checkpoint = *latest.checkpoint;
  status.step = status.resumed_from_step = checkpoint.step;
  status.epoch = metadata_count(checkpoint, "epoch", "a training loop");
  status.row = metadata_count(checkpoint, "row", "a training loop");
  co_await store_.async_restore(variables_, std::move(checkpoint.tensors));
  saved_step_ = status.step;
}

Task<> TrainingCheckpoints::begin_save(const TrainingStatus& status, SummaryWriter logs) {
  saved_step_ = status.step;
  if (!checkpointer_.can_save()) co_return;
  Checkpoint checkpoint{.step = status.step, .metadata = options_.metadata};
  checkpoint.metadata["epoch"] = std::to_string(status.epoch);
  checkpoint.metadata["row"] = std::to_string(status.row);
  co_await checkpointer_.begin_save(std::move(checkpoint), std::move(logs), store_, variables_);
}

bool TrainingCheckpoints::is_due(std::int64_t step) const {
  return !is_saved(step) && step > 0 && options_.checkpoint_every > 0 &&
         step % options_.checkpoint_every == 0;
}

}  // namespace troupe::detail
