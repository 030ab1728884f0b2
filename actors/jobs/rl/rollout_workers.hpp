#pragma once

#include <atomic>
#include <deque>
#include <mutex>

#include "actors/core/scheduler/scheduler.hpp"
#include "actors/jobs/rl/agent_config.hpp"
#include "actors/jobs/rl/carried_state.hpp"
#include "actors/jobs/rl/rollout.hpp"
#include "actors/net/channel.hpp"

namespace troupe::detail {

/// The rollout workers of one rank. Each one repeatedly takes the newest weights from `publish`,
/// collects a rollout, and pushes it to `rollouts`. If a worker cannot go on, that queue is closed
/// with the reason. In a cluster the ranks divide the workers, and the publisher and the queue are
/// on rank 0.
class RolloutWorkers {
 public:
  /// The exceptions that this rank's environments have thrown.
  struct Crashes {
    std::int64_t count = 0;
    std::exception_ptr last;
  };

  /// `config` and `algorithm` must outlive this object.
  RolloutWorkers(const Supervisor& root, const AgentConfig& config,
                 const rl::BaseAlgorithm& algorithm, const std::optional<SummaryWriter>& logs,
                 const std::optional<Channel>& ranks);

  /// Starts the workers under `worker_supervisor`, and the watchdog for `step_deadline` under
  /// `run_supervisor`. All of them keep `owner` alive, which must own this object. `steps` is the
  /// number of steps before this run.
  Task<> start(Supervisor run_supervisor, Supervisor worker_supervisor, std::shared_ptr<void> owner,
               std::int64_t steps);

  /// Gives the workers the present weights. `steps` is the number of environment steps so far.
  Task<> publish(std::int64_t version, std::int64_t steps) const;
  const Queue& rollouts() const { return rollouts_; }
  Crashes crashes() const;

 private:
  static constexpr Clock::Time not_stepping = Clock::Time::max();

  /// What is kept across a worker's restarts.
  struct WorkerState {
    std::int64_t index = 0;  // Among the workers of all ranks.
    std::optional<SummaryWriter> log;
    std::optional<std::int64_t> used_version;  // A synchronous worker waits for another version.
    std::int64_t draws = 0;                    // Gives each choice of actions new random numbers.
    std::int64_t steps = 0;                    // In the rollouts that it has finished in this run.
    int failures = 0;                          // Since its last rollout in which an episode ended.
    rl::InfoTotals infos;                      // Since it last logged them.
    // When its environments began their current reset or step. The watchdog reads it.
    std::atomic<Clock::Time> stepping_since = not_stepping;
  };

  Task<> run_worker(Worker self, WorkerState& state);
  Task<> send_rollouts(Worker self, WorkerState& state);
  Task<rl::Trajectory> collect(Worker self, WorkerState& state, rl::Collector& collector,
                               CarriedState& carried, Feeds feeds);
  Task<> log_rollout(WorkerState& state, const rl::Trajectory& trajectory) const;
  Task<> run_watchdog(Worker self, std::string workers_path);

  const AgentConfig& config_;
  const rl::BaseAlgorithm& algorithm_;
  rl::WeightPublisher publisher_;
  Queue rollouts_;
  Value draw_;
  Value steps_;
  // The results of `BaseAlgorithm::act`, and then the next state of a recurrent model.
  std::vector<Value> policy_fetches_;
  std::vector<Variable> policy_variables_;
  std::vector<Variable> published_;
  std::deque<WorkerState> workers_;
  std::int64_t steps_before_run_ = 0;
  mutable std::mutex crashes_mutex_;
  Crashes crashes_;
};

}  // namespace troupe::detail
