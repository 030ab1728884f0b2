#pragma once

#include <atomic>
#include <mutex>
#include <optional>

#include <troupe/checkpoint_directory.hpp>
#include <troupe/session.hpp>
#include <troupe/summary_writer.hpp>
#include <troupe/supervisor.hpp>

#include "actors/runtime/agreement.hpp"

namespace troupe::detail {

/// The frame of a job that trains: a leader, which ends the job however it ends itself, workers
/// that are restarted, and logs and checkpoints. In a cluster each rank has one, and if it fails,
/// all ranks stop. Only that of rank 0, the chief, saves and logs for the job as a whole.
class SupervisedJob : public std::enable_shared_from_this<SupervisedJob> {
 public:
  /// With no `logdir`, nothing is written. With one, the run fails if another job is using it.
  SupervisedJob(const Supervisor& home, const SupervisorOptions& options,
                const std::filesystem::path& logdir, int keep_checkpoints);
  virtual ~SupervisedJob() = default;

  // From any thread.

  /// Starts the leader, once. Keeps `home` until the team has stopped, and then answers.
  void run(const char* leader, Supervisor home, Reply<void> reply);
  void request_stop() noexcept { stop_requested_ = true; }
  std::shared_ptr<Endpoint> endpoint() const;
  /// Throws if there is no `logdir`.
  const SummaryWriter& logs() const;

 protected:
  /// Has the logs outlast a power cut, and then starts to save `checkpoint` with `variables`. The
  /// job goes on meanwhile: a snapshot is immutable.
  Task<> begin_saving(Checkpoint checkpoint, VariableStore store, std::vector<Variable> variables);
  /// Waits for the save in progress, if there is one, and throws its error.
  Task<> finish_saving();
  bool is_asked_to_stop() const noexcept { return stop_requested_; }
  bool is_chief() const noexcept { return !ranks_ || ranks_->rank() == 0; }
  /// The newest checkpoint, which the chief reads for all ranks.
  Task<LatestCheckpoint> load_latest();
  /// A collective. Afterwards each rank's logs are written. Gives the restarts on all ranks.
  Task<std::int64_t> flush_all_ranks();

  Supervisor team_;  ///< The leader, and `workers_`.
  Supervisor workers_;
  std::shared_ptr<Clock> clock_;
  std::optional<Channel> ranks_;  ///< This job's channel, if there are other ranks.
  std::optional<SummaryWriter> logs_;
  std::optional<CheckpointDirectory> checkpoints_;  ///< For the chief.

 private:
  virtual Task<> lead() = 0;
  Task<> lead_and_stop(Worker leader);
  Task<> lock_logdir(Worker leader);

  /// What keeps other jobs out of `logdir_`, while this one runs.
  struct Holds {
    std::shared_ptr<void> claim;
    std::shared_ptr<void> file_lock;
  };

  std::filesystem::path logdir_;  // For the chief.
  std::mutex holds_mutex_;        // A leader that was abandoned goes on after the run has ended.
  Holds holds_;
  std::optional<SummaryWriter> hooks_logs_;
  std::atomic<bool> started_ = false;
  std::atomic<bool> stop_requested_ = false;
  std::atomic<bool> is_finished_ = false;
  std::optional<Queue> saving_;  // Closed, with its error if any, when the save in progress ends.
};

/// The number, at least 0, that the metadata of `job`'s checkpoints have as `key`.
std::int64_t metadata_count(const Checkpoint& checkpoint, const char* key, const char* job);

}  // namespace troupe::detail
