#pragma once

#include <optional>
#include <vector>

#include <troupe/training.hpp>

#include "actors/runtime/gradient_reducer.hpp"

namespace troupe::detail {

/// `objective.inputs`, each with its tensor of `batch`.
Feeds feeds_for(const Objective& objective, const Record& batch, std::int64_t draw);

/// The gradient workers, and how a batch is shared among them.
///
/// Normally each returns its part of the batch's gradient, and the parts are added in a fixed
/// order, so the weights do not depend on timing. With `async`, each commits its own update. In a
/// cluster the ranks divide the workers, and each applies the sum of all their parts.
class Crew {
 public:
  /// Adds the gradients and the optimizer to `graph`. The other arguments must outlive the crew.
  Crew(const Supervisor& home, const Graph& graph, const Objective& objective,
       const TrainingOptions& options, const std::optional<SummaryWriter>& logs,
       const std::optional<Channel>& ranks);

  /// Marks the start in each worker's run, and starts them. They hold `owner`.
  Task<> start(Supervisor team, std::shared_ptr<void> owner, std::int64_t first_step);
  /// Trains on this rank's part of a batch of `all_rows`, which is empty if it has none. With
  /// `async`, workers may still be at it after.
  Task<> train(Record batch, std::int64_t all_rows, std::int64_t step);
  /// Waits until every batch so far is in the weights.
  Task<> settle();

  /// The mean loss of the latest rows.
  double loss() const { return loss_; }
  const Session& session() const { return session_; }

 private:
  struct Seat {
    Queue inbox;
    Queue outbox;
    std::optional<SummaryWriter> log{};
    // These two outlive a crash, so that the restarted worker goes on with them.
    Record shard{};
    Record result{};
    std::int64_t logged_step = 0;
  };

  /// `values` are a worker's gradients.
  void exchange_gradients(const Supervisor& home, const Graph& graph, std::vector<Value> values);
  Value apply(std::vector<Value> gradients) const;
  /// The update from the gradients of the first `workers`.
  const Value& update_from(std::size_t workers);
  Task<> work(Seat& seat);
  /// The values of `fetches_`, and then the summaries if they are due.
  Task<Record> compute(const Record& shard);
  Task<> collect_one();
  Task<> update_with_other_ranks(std::int64_t parts);

  const Objective& objective_;
  const TrainingOptions& options_;
  const std::optional<SummaryWriter>& logs_;
  const std::optional<Channel>& ranks_;
  int all_workers_;
  int first_worker_ = 0;  // Of this rank.
  Session session_;
  optim::Optimizer optimizer_;
  Value weight_;                              // A shard's share of its batch.
  std::vector<Value> fetches_;                // The loss, and then its gradients or its update.
  std::vector<std::vector<Value>> partials_;  // Inputs for each worker's gradients.
  std::map<std::size_t, Value> updates_;      // From `partials_`, by the number of workers.
  std::vector<Seat> seats_;
  std::size_t outstanding_ = 0;
  // With other ranks, these take the place of the gradients in `fetches_`, and of `partials_`.
  std::optional<GradientReducer> reducer_;
  std::vector<Value> shared_update_;  // The loss, and the update.
  std::vector<Variable> updated_;     // By `Objective::updates`, which only rank 0 runs.

  double loss_ = 0;
};

}  // namespace troupe::detail
