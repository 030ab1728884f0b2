#pragma once

#include <deque>

#include "actors/jobs/rl/rollout_workers.hpp"
#include "actors/jobs/training/supervised_job.hpp"

namespace troupe::detail {

/// One agent's state, and its leader: the worker that takes rollouts, updates and publishes the
/// weights, logs and saves. On the other ranks of a cluster, it only waits for the end.
class Learner final : public SupervisedJob {
 public:
  Learner(const Supervisor& home, Course course);

  /// From any thread.
  void stop_collecting() noexcept;
  const Session& session() const { return course_.session; }
  /// Once the team has stopped.
  const rl::AgentStatus& status() const { return status_; }

 private:
  Task<> lead() override;
  bool goes_on() const;
  Task<> learn();
  /// A collective: stops the workers, and gives all ranks the chief's status and variables.
  Task<> share_result();
  /// A collective, for a run in which no episode has finished.
  Task<> fail_if_crashing();
  Task<> restore();
  Task<> publish();
  /// The rollouts of the next update, in order of worker. None, after a stop.
  Task<std::vector<Record>> gather();
  /// Counts a rollout. Returns whether it is fresh enough to learn from.
  bool admit(const Delivery& delivery);
  void note_returns(std::span<const double> returns);
  Task<> log();
  Task<> save();
  Task<> call(const rl::AgentHook& hook);

  Course course_;
  const rl::AgentOptions& options_ = course_.options;
  std::vector<Variable> published_ = course_.graph.variables();  // Before the optimizer's.
  std::unique_ptr<Method> method_ = Method::make(course_);
  std::vector<Variable> saved_ = course_.graph.variables();
  Players players_;
  std::int64_t max_lag_;

  rl::AgentStatus status_;
  std::deque<double> returns_;  // The last 100.
  Clock::Time started_at_;
  std::int64_t logged_step_ = 0;
  std::optional<std::int64_t> saved_step_;
  // Of the rollouts that were used since the last log.
  double lag_sum_ = 0;
  std::int64_t lag_count_ = 0;
};

}  // namespace troupe::detail
