#pragma once

#include <atomic>
#include <optional>

#include <troupe/summary_writer.hpp>
#include <troupe/supervisor.hpp>

#include "actors/jobs/training/checkpointer.hpp"
#include "actors/jobs/training/job_lock.hpp"
#include "actors/net/channel.hpp"

namespace troupe::detail {

/// What a `Training` and an `rl::Agent` have in common: their supervision tree, and how a run
/// starts and ends. The tree is:
///
///     root             Named by the user. It has the session, the logs and the checkpoints.
///       team           `run_supervisor_`, which is stopped when the run ends.
///         workers      `worker_supervisor_`, which restarts workers as the user's options say.
///         coordinator  Runs `coordinate`. It is never restarted, and its end is the run's end.
///
/// In a cluster each rank has such a tree, and a failure on one rank stops all of them. Only rank
/// 0, the chief, writes checkpoints and the logs of the job as a whole.
class SupervisedJob : public std::enable_shared_from_this<SupervisedJob> {
 public:
  /// With no `logdir`, nothing is written. With one, the run fails if another job is using it.
  SupervisedJob(const Supervisor& root, const SupervisorOptions& options,
                const std::filesystem::path& logdir, int keep_checkpoints,
                std::optional<LatestCheckpoint> resume_from);
  virtual ~SupervisedJob() = default;

  // These four may be called from any thread.

  /// Starts the coordinator, as a worker of that name. Answers `reply` when the coordinator and all
  /// workers have stopped, and keeps `root` alive until then. A second call fails.
  void run(const char* coordinator_name, Supervisor root, Reply<void> reply);
  void request_stop() noexcept { stop_requested_ = true; }
  std::shared_ptr<Endpoint> endpoint() const;
  /// The writer for the user's hooks. Throws if there is no `logdir`.
  const SummaryWriter& logs() const;

 protected:
  bool is_stop_requested() const noexcept { return stop_requested_; }
  bool is_chief() const noexcept { return !ranks_ || ranks_->rank() == 0; }
  /// A collective that completes when every rank has flushed its logs. It gives the number of
  /// worker restarts on all ranks.
  Task<std::int64_t> flush_and_count_restarts();

  Supervisor run_supervisor_;
  Supervisor worker_supervisor_;
  std::shared_ptr<Clock> clock_;
  std::optional<Channel> ranks_;  ///< This job's channel, if there are other ranks.
  std::optional<SummaryWriter> logs_;
  std::optional<SummaryWriter> hook_logs_;
  JobLock lock_;
  Checkpointer checkpointer_;

 private:
  /// The whole job, from restoring a checkpoint to flushing the logs.
  virtual Task<> coordinate(Worker self) = 0;
  Task<> run_coordinator(Worker self);
  std::optional<SummaryWriter> open_hook_logs() const;

  std::filesystem::path logdir_;  // Empty on ranks other than the chief.
  std::atomic<bool> started_ = false;
  std::atomic<bool> stop_requested_ = false;
  std::atomic<bool> has_succeeded_ = false;
};

}  // namespace troupe::detail
