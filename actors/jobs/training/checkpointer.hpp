#pragma once

#include <optional>
#include <vector>

#include <troupe/checkpoint_directory.hpp>
#include <troupe/summary_writer.hpp>
#include <troupe/supervisor.hpp>
#include <troupe/variable_store.hpp>

#include "actors/jobs/training/job_lock.hpp"
#include "actors/net/channel.hpp"

namespace troupe::detail {

/// Loads the checkpoint that a job resumes from, and writes new ones while the job goes on. Only
/// the job's coordinator calls it. The checkpoints' contents are left to the job.
class Checkpointer {
 public:
  /// `directory` is unset where nothing is saved: with no log directory, and on ranks other than 0.
  /// `lock` must outlive the checkpointer.
  Checkpointer(Supervisor run_supervisor, std::optional<CheckpointDirectory> directory,
               std::optional<LatestCheckpoint> resume_from, const JobLock& lock,
               std::optional<Channel> ranks);

  bool can_save() const { return directory_.has_value(); }

  /// Gives `resume_from`, or else reads the newest checkpoint. Call it once. It is a collective, in
  /// which every rank gets the result of rank 0, but for any tensors whose names start with
  /// `chief_only`.
  Task<LatestCheckpoint> load_latest(std::string chief_only = {});
  /// Waits for the previous save, syncs `logs` to the disk, and starts to write `checkpoint` with a
  /// snapshot of `variables` added. The snapshot is immutable, so training can go on meanwhile.
  Task<> begin_save(Checkpoint checkpoint, SummaryWriter logs, VariableStore store,
                    std::vector<Variable> variables);
  /// Waits for the save in progress, if there is one, and throws its error.
  Task<> finish_save();

 private:
  Supervisor run_supervisor_;
  std::optional<CheckpointDirectory> directory_;
  std::optional<LatestCheckpoint> resume_from_;
  const JobLock& lock_;
  std::optional<Channel> ranks_;
  // An empty queue that serves as a future: the save closes it, with its error if it failed.
  std::optional<Queue> saving_;
};

/// Takes out the tensors whose names start with `prefix`, and gives them without that prefix.
NamedTensors extract_prefixed(NamedTensors& tensors, std::string_view prefix);

/// The count that `checkpoint` has under the metadata `key`. Throws `Errc::bad_format` if that is
/// missing or negative. `job` is for the message, such as "an agent".
std::int64_t metadata_count(const Checkpoint& checkpoint, const char* key, const char* job);

}  // namespace troupe::detail
