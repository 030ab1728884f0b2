#pragma once

#include <atomic>
#include <deque>
#include <mutex>

#include "actors/core/scheduler/scheduler.hpp"
#include "actors/jobs/rl/base_algorithm.hpp"
#include "actors/net/channel.hpp"

namespace troupe::detail {

/// A rollout on its way to the learner.
struct Delivery {
  /// As a queue carries it.
  Record pack() &&;
  static Delivery unpack(Record record);

  std::int64_t worker;
  std::int64_t version;  ///< Of the weights that played all of it.
  std::vector<double> returns;
  Record prepared;
};

/// The rollout workers, with the publisher that they read and the queue that they fill. If one of
/// them cannot go on, the queue is closed with the reason. In a cluster those two are on rank 0,
/// and the ranks divide the workers.
class Players {
 public:
  /// Of the environments on this rank.
  struct Crashes {
    std::int64_t count = 0;
    std::exception_ptr last;
  };

  /// The arguments must outlive it.
  Players(const Supervisor& home, const Course& course, const Method& method,
          const std::optional<SummaryWriter>& logs, const std::optional<Channel>& ranks);

  /// Marks the start in each worker's run, and starts them under `workers`, and their watchdog
  /// under `team`. They hold `owner`.
  Task<> start(Supervisor team, Supervisor workers, std::shared_ptr<void> owner,
               std::int64_t steps);

  const rl::WeightPublisher& publisher() const { return publisher_; }
  const Queue& deliveries() const { return deliveries_; }
  Crashes crashes() const;

 private:
  static constexpr Clock::Time idle = Clock::Time::max();

  /// What outlives a worker's crashes.
  struct Seat {
    std::int64_t index = 0;
    std::optional<SummaryWriter> log;
    std::optional<std::int64_t> played_version;  // If the learner is synchronous.
    std::int64_t draws = 0;
    std::int64_t steps = 0;  // In its finished rollouts.
    int failures = 0;        // Since the last of those in which an episode ended.
    std::atomic<Clock::Time> stepping_since = idle;
  };

  Task<> live(Worker self, Seat& seat);
  Task<> play(Worker self, Seat& seat);
  Task<rl::Trajectory> roll_out(Worker self, Seat& seat, rl::Collector& collector, Feeds feeds);
  Task<> log_episodes(Seat& seat, const rl::Trajectory& trajectory) const;
  Task<> watch(Worker self, std::string workers_path);

  const Course& course_;
  const Method& method_;
  rl::WeightPublisher publisher_;
  Queue deliveries_;
  Value draw_;
  std::vector<Value> choice_;   // The actions, and their log-probabilities if they are needed.
  std::vector<Variable> read_;  // By `choice_`.
  std::deque<Seat> seats_;      // Of this rank.
  std::int64_t first_step_ = 0;
  mutable std::mutex crashes_mutex_;
  Crashes crashes_;
};

}  // namespace troupe::detail
