#pragma once

#include <atomic>

#include <troupe/rl/algorithm.hpp>

#include "actors/runtime/agreement.hpp"

namespace troupe::detail {

/// What the learner and the optimizers tell each other about the learning rate.
struct LearningRate {
  std::atomic<std::int64_t> steps = 0;  ///< The argument of `AgentOptions::rate_schedule`.
  std::atomic<double> last_used = 0;
};

/// The arguments of an `rl::Agent` once they have been checked, and the sessions that run its
/// graph. The learner, the algorithm and the rollout workers share it.
struct AgentConfig : rl::AlgorithmContext {
  /// Throws for options that no agent can run with, or a model that does not fit the environment.
  AgentConfig(const Supervisor& root, const Graph& given_graph, rl::Model given_model,
              rl::EnvironmentSpec given_environment, rl::AgentOptions given_options);

  /// The options that decide what is learnt, with those of the algorithm.
  Metadata hyperparameters(const rl::BaseAlgorithm::Traits& algorithm) const;
  /// What the ranks of a cluster must have in common.
  JobSettings job_settings(const rl::BaseAlgorithm::Traits& algorithm) const;

  std::shared_ptr<LearningRate> rate = std::make_shared<LearningRate>();
  std::stop_source stop_source;  ///< Of `stop`.
};

/// Throws unless `model` takes the environment's observations, and gives its actions.
void require_fit(const rl::Model& model, const rl::EnvironmentSpec& spec);

/// Whether something that is due after every `every` steps, or never for 0, has become due.
inline bool passes_multiple(std::int64_t before, std::int64_t after, std::int64_t every) {
  return every > 0 && after / every > before / every;
}

/// The variables that `values` depend on, in order of name.
std::vector<Variable> variables_read_by(const std::vector<Value>& values);

}  // namespace troupe::detail
