#pragma once

#include <deque>

#include "actors/jobs/rl/best_checkpoint.hpp"
#include "actors/jobs/rl/discounted_returns.hpp"
#include "actors/jobs/rl/rollout_workers.hpp"
#include "actors/jobs/training/supervised_job.hpp"

namespace troupe::detail {

/// The coordinator of an `rl::Agent`. It takes rollouts, has the algorithm update the weights,
/// publishes those, logs and saves. On the other ranks of a cluster it only starts that rank's
/// workers, and waits for the result.
class Learner final : public SupervisedJob {
 public:
  Learner(const Supervisor& root, AgentConfig config);

  /// Requests a stop, and ends any wait for rollouts or an evaluation. It may be called from any
  /// thread.
  void stop_collecting() noexcept;
  const AgentConfig& config() const { return config_; }

  // These are only for after the run has ended.
  const rl::AgentStatus& status() const { return status_; }
  Checkpoint checkpoint() const;
  void export_policies() const;

 private:
  Task<> coordinate(Worker self) override;
  Task<> start_logs();
  bool should_stop() const;
  Task<> learn(Worker self);
  /// Has the algorithm learn from `rollouts`, and then runs `Model::updates`.
  Task<> update(std::vector<Rollout> rollouts);
  /// A collective that stops the workers, and gives all ranks the chief's status and variables.
  Task<> share_result();
  /// A collective for a run in which no episode has finished. It fails if crashes seem to be why.
  Task<> fail_if_crashing();
  Task<> restore();
  /// The rollouts for the next update, or none after a stop. Rollouts that arrive together
  /// are sorted by worker, so a synchronous algorithm's batch does not depend on timing.
  Task<std::vector<Rollout>> next_rollouts();
  /// Adds a rollout to the status. Returns false if its lag is too large to learn from it.
  bool admit(const Rollout& rollout);
  void record(std::span<const rl::Episode> episodes);
  Task<> evaluate(Worker self);
  Task<> log();
  /// A checkpoint of the status alone.
  Checkpoint progress() const;
  /// A checkpoint of all but the variables.
  Checkpoint progress_and_algorithm() const;
  NamedTensors final_variables() const;
  Task<> save();
  Task<> call_hook(const rl::AgentHook& hook);

  AgentConfig config_;
  const rl::AgentOptions& options_ = config_.options;
  std::unique_ptr<rl::BaseAlgorithm> algorithm_ = rl::make_algorithm(config_, options_.algorithm);
  RolloutWorkers workers_;
  std::vector<Variable> all_variables_ = config_.graph.variables();  // With the algorithm's own.
  std::int64_t max_lag_;
  DiscountedReturns discounted_returns_{config_};
  BestCheckpoint best_{options_.logdir, lock_};

  rl::AgentStatus status_;
  std::deque<double> returns_;  // Of the last 100 episodes.
  std::deque<double> lengths_;  // The same, as far as they are of this run.
  Clock::Time started_at_;
  std::int64_t logged_step_ = 0;
  std::int64_t evaluated_step_ = 0;
  std::optional<std::int64_t> saved_step_;
  bool has_diverged_ = false;
  std::atomic<bool> has_result_ = false;  // The run has ended in a state that is worth keeping.
  // Of the rollouts that were admitted since the last log.
  double lag_sum_ = 0;
  std::int64_t lag_count_ = 0;
};

}  // namespace troupe::detail
