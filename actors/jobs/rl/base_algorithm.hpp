#pragma once

#include <troupe/rl/collector.hpp>
#include <troupe/rl/targets.hpp>
#include <troupe/rl/weight_publisher.hpp>

#include "actors/jobs/rl/agent_config.hpp"

namespace troupe::detail {

/// By the tags that they are logged under.
using Losses = std::map<std::string, double>;

/// The part of an agent that depends on its algorithm: what a rollout worker sends for each of its
/// trajectories, and how the learner updates the weights from a batch of those.
///
/// docs/developing.md lists the steps for adding an algorithm.
class BaseAlgorithm {
 public:
  /// What the algorithm needs from the rollout workers and the learner.
  struct Traits {
    int batch = 1;                ///< The rollouts in an update.
    bool is_synchronous = false;  ///< After each rollout, a worker waits for new weights.
    bool needs_log_prob = false;  ///< Workers record the log-probability of each action.
  };

  /// Makes the algorithm of `config.options`, which adds its losses and the optimizer to the graph.
  /// `config` must outlive the algorithm.
  static std::unique_ptr<BaseAlgorithm> make(const AgentConfig& config);
  virtual ~BaseAlgorithm() = default;

  const Traits& traits() const { return traits_; }
  /// The algorithm's name and options, as a text that the ranks of a cluster compare.
  virtual std::string describe() const = 0;
  /// What a worker sends to the learner for a trajectory that it collected with `weights`. By
  /// default, the trajectory's tensors in the order of `Column`. Many workers call it at once.
  virtual Task<Record> prepare(const rl::Trajectory& trajectory, const rl::Weights& weights) const;
  /// Updates the weights, which are now at `version`, from `traits().batch` results of `prepare`.
  /// Only the learner calls it.
  virtual Task<Losses> learn(std::vector<Record> batch, std::int64_t version) const = 0;

 protected:
  /// Positions in the default result of `prepare`.
  enum Column : std::uint8_t {
    observations,
    actions,
    rewards,
    next_observations,
    terminated,
    truncated,
    log_prob  ///< Only with `Traits::needs_log_prob`.
  };

  /// The scalars that an update logs.
  class LoggedLosses {
   public:
    /// `value` is logged as "loss/" and `name`.
    void add(const std::string& name, Value value);
    std::size_t size() const { return values_.size(); }
    /// What a run should fetch: the losses, and then `others`.
    std::vector<Value> followed_by(const std::vector<Value>& others) const;
    /// The losses at the start of such a run's results.
    Losses read(const Record& results) const;

   private:
    std::vector<std::string> tags_;
    std::vector<Value> values_;
  };

  BaseAlgorithm(const AgentConfig& config, Traits traits);

  /// Joins records of `[time, environment, ...]` tensors along the environments, and flattens those
  /// two axes into rows. All rows of one time step come before those of the next.
  static Record as_rows(std::span<const Record> batch);
  /// Reshapes one number for each such row to `[time, environment]`.
  Value by_time(const Value& rows) const;
  /// Adds to `feeds` what the model, `actions_` and `outcomes_` need of `rows`. It runs the model
  /// once in `session`, for the values of the next observations.
  Task<Feeds> feed_rows(const Session& session, const Record& rows, Feeds feeds) const;
  /// The gradients of `loss` for `parameters_`. Their norm before clipping is added to `losses_`.
  std::vector<Value> clipped_gradients(const Value& loss);
  /// Runs `Model::updates`. `learn` must call it after it has updated the weights.
  Task<> run_model_updates(Tensor observation_rows) const;

  const AgentConfig& config_;
  std::vector<Variable> parameters_;
  optim::Optimizer optimizer_;
  Value actions_;          ///< An input, with a row for each action that was taken.
  rl::Outcomes outcomes_;  ///< As `[time, environment]`, with the rewards scaled.
  LoggedLosses losses_;

 private:
  Traits traits_;
  // The input for `next_observations` takes the model's values of those observations.
  std::map<Column, Value> inputs_;
  Value next_values_;  // An input for the values of the next observations.
};

// One for each alternative of `rl::Algorithm`, each defined in its own file of algorithms/.
std::unique_ptr<BaseAlgorithm> make_algorithm(const AgentConfig& config, const rl::Ppo& ppo);
std::unique_ptr<BaseAlgorithm> make_algorithm(const AgentConfig& config, const rl::Impala& impala);
std::unique_ptr<BaseAlgorithm> make_algorithm(const AgentConfig& config, const rl::A3c& a3c);

}  // namespace troupe::detail
