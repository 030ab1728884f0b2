#pragma once

#include <optional>
#include <vector>

#include "actors/jobs/training/training_config.hpp"
#include "actors/runtime/gradient_reducer.hpp"

namespace troupe::detail {

/// The gradient workers of one rank. `train` splits a batch into shards, gives each worker one, and
/// has the weights updated from their gradients. In a cluster the ranks divide the workers.
class GradientWorkers {
 public:
  /// Adds the gradients and the optimizer to the graph. `config`, `logs` and `ranks` must outlive
  /// this object.
  GradientWorkers(const Supervisor& root, const TrainingConfig& config,
                  const std::optional<SummaryWriter>& logs, const std::optional<Channel>& ranks);

  /// Starts the workers under `supervisor`, and marks `first_step` in each one's log. The workers
  /// keep `owner` alive, which must own this object.
  Task<> start(Supervisor supervisor, std::shared_ptr<void> owner, std::int64_t first_step);
  /// Takes one step. `batch` is this rank's part of `all_rows` rows, and may be empty. With
  /// `TrainingOptions::async` it may complete before the workers have finished.
  Task<> train(Record batch, std::int64_t all_rows, std::int64_t step);
  /// Waits until the weights have been updated from every batch so far.
  Task<> wait_until_idle();

  /// The mean loss of the latest batch or, with `async`, of the latest shard.
  double loss() const { return loss_; }
  const Session& session() const { return session_; }

 private:
  /// How the workers' gradients reach the weights. Both sums are taken in a fixed order, so that
  /// the weights do not depend on timing.
  enum class Mode : std::uint8_t {
    local_sum,    ///< The workers return their gradients, and one more run applies the sum.
    cluster_sum,  ///< They send their gradients to `reducer_`, and every rank applies the sum.
    own_update,   ///< Each worker's run applies its own gradients.
  };

  /// One worker's rows of a batch.
  struct Shard {
    /// To and from the `Record` that a queue carries.
    Record pack() &&;
    static Shard unpack(Record record);

    Record rows;
    std::int64_t step = 0;
    std::int64_t index = 0;     ///< Among this rank's shards of the batch.
    std::int64_t all_rows = 0;  ///< In the whole batch, on all ranks.
  };

  /// It outlives a worker's crash, so that the restarted worker goes on with the same shard.
  struct WorkerState {
    Queue shards;
    Queue results;  // Each has the values of `fetches_`.
    std::optional<SummaryWriter> log{};
    std::int64_t logged_step = 0;
    std::optional<Shard> shard{};  // The one in progress.
    Record result{};               // Of `shard`, once it has been computed.
  };

  static Mode choose_mode(const TrainingConfig& config, bool has_other_ranks);
  void add_worker(const Supervisor& root, std::int64_t number);
  void build_local_sum(const Graph& graph, const std::vector<Variable>& parameters);
  void build_cluster_sum(const Supervisor& root, const Graph& graph, std::vector<Value> gradients);
  Value clip_and_apply(std::vector<Value> gradients) const;
  /// The update from the sum of the first `shards` of `gradient_inputs_`. It is built on first use.
  const Value& local_update(std::size_t shards);

  Task<> run_worker(WorkerState& state);
  /// Gives the values of `fetches_`, and then `Objective::summaries` if those are due.
  Task<Record> compute(const Shard& shard);

  Task<> finish_local_step(std::int64_t rows, std::int64_t shards);
  Task<> finish_cluster_step(std::int64_t shards);
  Task<> await_async_result();

  const Objective& objective_;
  const TrainingOptions& options_;
  const std::optional<SummaryWriter>& logs_;
  const std::optional<Channel>& ranks_;
  int all_workers_;                // On all ranks.
  std::int64_t first_worker_ = 0;  // The number of this rank's first worker.
  Session session_;
  optim::Optimizer optimizer_;
  Value shard_weight_;  // An input that scales a shard's gradients to its share of the batch.
  Mode mode_;
  // The loss, and then the gradients (`local_sum`), the update (`own_update`) or nothing.
  std::vector<Value> fetches_;
  std::vector<WorkerState> workers_;
  std::size_t shards_in_flight_ = 0;  // With `async`.
  double loss_ = 0;

  // For `Mode::local_sum`.
  std::vector<std::vector<Value>> gradient_inputs_;  // By worker, and then by parameter.
  std::map<std::size_t, Value> local_updates_;       // By the number of shards.

  // For `Mode::cluster_sum`.
  std::optional<GradientReducer> reducer_;
  std::vector<Value> cluster_update_;  // The whole batch's loss, and then the update.
  // What `Objective::updates` change. Only rank 0 runs those, so it sends these after each step.
  std::vector<Variable> updated_on_chief_;
};

}  // namespace troupe::detail
