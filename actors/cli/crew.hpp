#pragma once

#include <string>
#include <vector>

#include <troupe/troupe.hpp>

#include "classifier.hpp"

namespace troupe::cli {

/// The gradient workers, and how a batch is shared among them.
///
/// Normally each returns its part of the batch's gradient, and the parts are added in worker order,
/// so the weights do not depend on timing. With `async`, each commits its own update.
class Crew {
 public:
  /// Adds the loss, its gradients and the optimizer to `graph`.
  Crew(Runtime& runtime, const Graph& graph, const Classifier& classifier, int workers, bool async);

  /// The crew must outlive them. Each logs its own loss to its own run.
  void start(const Supervisor& team, const SummaryWriter& logs);
  void mark_start(const SummaryWriter& logs, std::int64_t first_step) const;

  /// Trains on one batch of (features, labels). With `async`, workers may still be at it after.
  Task<> train(Record batch, std::int64_t step);
  /// Waits until every batch so far is in the weights.
  Task<> settle();

  /// The mean loss of the latest rows.
  double loss() const { return loss_; }
  const Session& session() const { return session_; }

 private:
  struct Desk {
    Queue inbox;
    Queue outbox;
    Record shard;  // Outlives a crash, so that the restarted worker does it again.
    std::int64_t logged_step = 0;
  };

  Task<> work(Desk& desk, SummaryWriter log);
  Task<Record> compute(Feeds feeds);
  Task<> collect_one();

  Session session_;
  Classifier classifier_;
  bool async_;
  Value weight_;                              // What a shard's summed loss is multiplied by.
  std::vector<Value> fetches_;                // That loss, and then its gradients or its update.
  std::vector<std::vector<Value>> partials_;  // Inputs for each worker's gradients.
  Value update_;                              // From `partials_`.
  std::vector<Desk> desks_;
  std::size_t outstanding_ = 0;
  double loss_ = 0;
};

}  // namespace troupe::cli
