#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include <troupe/rl/algorithm.hpp>
#include <troupe/substitute.hpp>

namespace troupe {
namespace detail {
class TransitionBuffer;
}

namespace rl {

/// Copies of some variables, which follow them with a delay.
class TargetNetwork {
 public:
  /// `value`, computed with the copies in place of the variables.
  Value operator()(const Value& value) const { return substitute(value, copies_); }
  /// An update that moves the copies this share of the way to the variables. 1 makes them equal.
  Value follow(double tau = 1) const;

 private:
  friend class OffPolicyAlgorithm;
  TargetNetwork(const Graph& scope, const std::vector<Variable>& variables);

  std::vector<Replacement> copies_;
  std::vector<Variable> targets_;
};

/// The base of an algorithm that learns from a replay buffer. It keeps the buffer, saves it in
/// checkpoints, and makes updates in proportion to the steps. A subclass only builds ops: its
/// constructor calls `add_update`, and it may override `act`.
class OffPolicyAlgorithm : public BaseAlgorithm {
 public:
  /// Values with a row for each transition of a minibatch. `Model::observations` holds the
  /// observations that the transitions start from.
  struct Transitions {
    Value actions{};  ///< `Model::actions`, if the model has that input.
    /// The discounted sum of up to `n_steps` rewards. Learn from `scaled(rewards)`.
    Value rewards{};
    /// The weight of the value after those rewards. It is 0 if the episode has terminated.
    Value discounts{};
    Value next_observations{};
  };

  ~OffPolicyAlgorithm() override;

  Task<Losses> learn(const RolloutBatch& batch, const AgentStatus& status) final;
  NamedTensors save() const final;
  void restore(NamedTensors&& saved) final;

  /// Makes the next update. `minibatch` feeds `Model::observations` and `transitions`. If `logs`
  /// holds, the update's losses are put in `losses`.
  Task<> update(Feeds minibatch, bool logs, Losses& losses);

  const Transitions transitions;

 protected:
  OffPolicyAlgorithm(const AlgorithmContext& given, const ReplayOptions& replay, std::string name,
                     Metadata settings = {});

  /// `value`, computed for the next observations.
  Value at_next(const Value& value) const;
  /// A key that gives new random numbers in each update, and other numbers than any other key.
  RandomKey new_key();
  /// Copies of `variables`, which are made equal to them before the first update.
  TargetNetwork target_of(const std::vector<Variable>& variables);
  /// Adds a session run to every `every`-th update. An update's runs take place in the order in
  /// which they were added, and each sees the changes of those before it. `losses` are logged under
  /// "loss/".
  void add_update(std::vector<Value> changes, const std::vector<NamedValue>& losses = {},
                  std::int64_t every = 1);

 private:
  struct Run {
    std::vector<Value> changes{};
    LoggedLosses losses{};
    std::vector<Value> losses_and_changes{};
    std::int64_t every = 1;
  };

  ReplayOptions options_;
  std::unique_ptr<detail::TransitionBuffer> replay_;
  Value number_;  // An input: the number of the update.
  std::uint64_t keys_ = 0;
  std::vector<Value> first_copies_;
  std::vector<Run> runs_;
  Losses losses_;
  std::int64_t updates_ = 0;
  std::int64_t stored_steps_ = 0;
  double owed_updates_ = 0;  // Below 1 between calls of `learn`, unless one was stopped.
};

}  // namespace rl
}  // namespace troupe
