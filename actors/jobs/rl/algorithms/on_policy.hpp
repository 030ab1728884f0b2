#pragma once

#include <troupe/rl/targets.hpp>

#include "actors/jobs/rl/algorithms/algorithms.hpp"

namespace troupe::detail {

/// What PPO, IMPALA and A3C share: one optimizer for a policy and a value, and inputs for the
/// columns of a batch.
class OnPolicy : public rl::BaseAlgorithm {
 protected:
  OnPolicy(const rl::AlgorithmContext& given, Traits traits);

  /// Reshapes one number for each step of a batch to `[time, environment]`.
  Value by_time(const Value& rows) const;
  /// Whether each step of a batch ended its episode.
  Value ended() const;
  /// The outcomes of a batch, given the values of its steps and of its final observations.
  rl::Outcomes outcomes(const Value& values, const Value& final_values) const;
  /// Adds to `feeds` the columns that `actions_`, `ended` and `outcomes` need.
  void feed_columns(const rl::RolloutBatch& batch, Feeds& feeds) const;
  /// Adds the model's inputs. `states` is null unless the model is recurrent.
  void feed_model(Tensor observations, const Tensor& states, Feeds& feeds) const;
  /// The share of the targets' variance that the values account for.
  static Value explained_variance(const Value& values, const Value& targets);
  /// The clipped gradients of `loss` for `parameters_`. Their norm before that goes to `losses_`.
  std::vector<Value> gradients_of(const Value& loss);

  std::vector<Variable> parameters_;
  optim::Optimizer optimizer_;
  rl::LoggedLosses losses_;
  Value actions_;

 private:
  Value rewards_;
  Value terminated_;
  Value truncated_;
  Value next_rows_;
};

}  // namespace troupe::detail
