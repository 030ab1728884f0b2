#include "actors/jobs/training/checkpointer.hpp"

#include <charconv>

#include "actors/services/checkpoints/remote_checkpoints.hpp"
#include "engine/tensor/fail.hpp"

namespace troupe::detail {

Checkpointer::Checkpointer(Supervisor run_supervisor, std::optional<CheckpointDirectory> directory,
                           std::optional<LatestCheckpoint> resume_from, const JobLock& lock,
                           std::optional<Channel> ranks)
    : run_supervisor_(std::move(run_supervisor)),
      directory_(std::move(directory)),
      resume_from_(std::move(resume_from)),
      lock_(lock),
      ranks_(std::move(ranks)) {}

Task<LatestCheckpoint> Checkpointer::load_latest(std::string chief_only) {
  LatestCheckpoint latest;
  if (resume_from_) {
    latest = *std::exchange(resume_from_, std::nullopt);
  } else if (directory_) {
    latest = co_await directory_->async_load_latest();
  }
  if (!ranks_) co_return latest;
  NamedTensors kept;
  if (latest.checkpoint && !chief_only.empty())
    kept = extract_prefixed(latest.checkpoint->tensors, chief_only);
  const Payload given = co_await ranks_->broadcast(payload_of(latest));
  latest = latest_checkpoint_in(given);
  for (auto& [name, value] : kept) latest.checkpoint->tensors[chief_only + name] = std::move(value);
  co_return latest;
}

Task<> Checkpointer::begin_save(Checkpoint checkpoint, SummaryWriter logs, VariableStore store,
                                std::vector<Variable> variables) {
  co_await finish_save();
  // Otherwise a power cut could leave a checkpoint ahead of the logs, and a gap in the curves.
  co_await logs.async_sync();
  NamedTensors snapshot = co_await store.async_snapshot(std::move(variables));
  checkpoint.tensors.merge(snapshot);
  saving_ = Queue(run_supervisor_, {.name = "saving"});
  // The save holds the file lock itself, since it may outlast a run that fails or is cancelled.
  directory_->async_save(
      std::move(checkpoint),
      [saving = *saving_, file_lock = lock_.share_file_lock()](std::exception_ptr error) mutable {
        file_lock.reset();
        saving.close(std::move(error));
      });
}

Task<> Checkpointer::finish_save() {
  if (!saving_) co_return;
  try {
    co_await saving_->async_pop();
  } catch (const Error& error) {
    if (error.code() != Errc::closed) throw;
  }
  saving_.reset();
}

NamedTensors extract_prefixed(NamedTensors& tensors, std::string_view prefix) {
  NamedTensors taken;
  auto next = tensors.lower_bound(prefix);
  for (; next != tensors.end() && next->first.starts_with(prefix); next = tensors.erase(next))
    taken[next->first.substr(prefix.size())] = std::move(next->second);
  return taken;
}

std::int64_t metadata_count(const Checkpoint& checkpoint, const char* key, const char* job) {
  const auto found = checkpoint.metadata.find(key);
  const std::string text = found == checkpoint.metadata.end() ? "" : found->second;
  std::int64_t value = -1;
  if (std::from_chars(text.data(), text.data() + text.size(), value).ptr !=
          text.data() + text.size() ||
      value < 0) {
    fail(Errc::bad_format, "the checkpoint of step {} is not of {}: it has no number as its \"{}\"",
         checkpoint.step, job, key);
  }
  return value;
}

}  // namespace troupe::detail
