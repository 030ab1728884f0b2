#pragma once

#include <map>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include <troupe/rl/agent.hpp>
#include <troupe/rl/normalizer.hpp>
#include <troupe/rl/rollout_batch.hpp>
#include <troupe/rl/weight_publisher.hpp>

/// The interface for writing an algorithm. The `Agent` supplies the rest: workers, restarts, ranks,
/// schedules, logs, evaluation and checkpoints.
namespace troupe::rl {

/// What an agent gives to its algorithm. It outlives the algorithm.
struct AlgorithmContext {
  Graph graph;
  Graph scope;  ///< For the values that the algorithm adds. Checkpoints hold its variables too.
  Model model;
  EnvironmentSpec environment;
  AgentOptions options;
  Session session;          ///< The learner's.
  Session workers_session;  ///< On the CPU. It is the learner's session unless that is on a GPU.
  optim::Rule optimizer;    ///< `options.optimizer`, following any `options.rate_schedule`.
  std::optional<Normalizer> returns{};  ///< Of discounted returns, for `normalize_rewards`.
  std::stop_token stop{};               ///< Requested by `Agent::request_stop`.
};

/// Scalars by the tags that they are logged under.
using Losses = std::map<std::string, double>;

/// The scalars that a run computes so that they can be logged.
class LoggedLosses {
 public:
  /// `value` is logged as "loss/" and `name`.
  void add(const std::string& name, Value value);
  std::size_t size() const noexcept { return values_.size(); }
  /// What a run should fetch: the losses, and then `others`.
  std::vector<Value> followed_by(const std::vector<Value>& others) const;
  /// Puts the losses at the start of such a run's results in `losses`.
  void read(std::span<const Tensor> results, Losses& losses) const;

 private:
  std::vector<std::string> tags_;
  std::vector<Value> values_;
};

/// The part of an agent that depends on its algorithm: how workers act, and how the learner updates
/// the weights. The constructor adds the losses and the optimizers to the graph.
class BaseAlgorithm {
 public:
  /// What the algorithm needs from the workers and the learner.
  struct Traits {
    std::string name{};
    /// The algorithm's own options. They are logged, and the ranks of a cluster compare them.
    Metadata settings{};
    int batch = 1;                ///< The rollouts in a call of `learn`.
    bool is_synchronous = false;  ///< After each rollout, a worker waits for new weights.
    bool is_off_policy = false;   ///< By default, no rollout is dropped for its lag.
    bool allows_state = false;    ///< It can train a recurrent model.
  };

  BaseAlgorithm(const BaseAlgorithm&) = delete;
  BaseAlgorithm& operator=(const BaseAlgorithm&) = delete;
  virtual ~BaseAlgorithm() = default;

  const Traits& traits() const noexcept { return traits_; }

  /// Builds what a worker computes from the model's inputs in each step: the actions, and then any
  /// values to record as `Trajectory::extras`. `steps` is an i64 scalar, the environment steps that
  /// the learner had when it published the weights. By default the actions are the policy's
  /// samples.
  virtual std::vector<Value> act(const RandomKey& key, const Value& steps) const;
  /// The variables that workers need besides those that `act` reads.
  virtual std::vector<Variable> published() const { return {}; }
  /// Work that a worker does on a trajectory, which it collected with `weights`, before it sends
  /// it. It may add `extras` of any shape. Many workers call it at once.
  virtual Task<> prepare(Trajectory& trajectory, const Weights& weights) const;

  /// Updates the weights from `traits().batch` trajectories, whose steps `status` already counts.
  /// If that takes many gradient steps, it should end early once `context.stop` is requested.
  virtual Task<Losses> learn(const RolloutBatch& batch, const AgentStatus& status) = 0;

  /// What a checkpoint must hold besides variables, such as a replay buffer. The tensors must not
  /// change afterwards, since they are written while learning goes on.
  virtual NamedTensors save() const { return {}; }
  /// Takes what `save` gave. That is nothing for `best.safetensors`, which holds only variables.
  virtual void restore(NamedTensors&& /*saved*/) {}

 protected:
  /// Throws if the model is recurrent, and `traits` does not allow that.
  BaseAlgorithm(const AlgorithmContext& given, Traits traits);

  /// Throws unless `holds`, with a message that the algorithm needs `need`.
  void require(bool holds, std::string_view need) const;
  /// The trainable variables that `values` depend on, and `except` does not.
  std::vector<Variable> parameters_of(const std::vector<Value>& values,
                                      const std::vector<Value>& except = {}) const;
  /// `rewards` as the agent learns from them, after `reward_scale` and `normalize_rewards`.
  Value scaled(const Value& rewards) const;
  /// `gradients`, limited to `max_gradient_norm`.
  std::vector<Value> clipped(const std::vector<Value>& gradients) const;
  /// An update of `parameters` against the clipped gradients of `loss`, by an optimizer of its own.
  Value minimize(std::string_view name, const Value& loss,
                 const std::vector<Variable>& parameters) const;

  const AlgorithmContext& context;
  const Model& model = context.model;

 private:
  Traits traits_;
};

}  // namespace troupe::rl
