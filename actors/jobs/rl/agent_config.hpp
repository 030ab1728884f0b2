#pragma once

#include <troupe/rl/agent.hpp>

#include "actors/runtime/agreement.hpp"

namespace troupe::detail {

/// The arguments of an `rl::Agent` once they have been checked, and the sessions that run its
/// graph. The learner, the algorithm and the rollout workers share it.
struct AgentConfig {
  /// Throws for options that no agent can run with, or a model that does not fit the environment.
  AgentConfig(const Supervisor& root, Graph given_graph, rl::Model given_model,
              rl::EnvironmentSpec given_environment, rl::AgentOptions given_options);

  /// What the ranks of a cluster must have in common, apart from their algorithm.
  JobSettings job_settings() const;
  /// The graph's variables that `values` depend on.
  std::vector<Variable> variables_read_by(const std::vector<Value>& values) const;

  Graph graph;
  Graph scope = graph.scope("agent");  ///< For the values that the agent adds.
  rl::Model model;
  rl::EnvironmentSpec environment;
  rl::AgentOptions options;
  Session session;          ///< The learner's.
  Session workers_session;  ///< On the CPU. It is the learner's session unless that is on a GPU.
};

}  // namespace troupe::detail
