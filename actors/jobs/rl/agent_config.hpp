#pragma once

#include <troupe/rl/agent.hpp>

#include "actors/runtime/agreement.hpp"

namespace troupe::detail {

/// What an agent was given, checked, and the session that all of its parts share.
struct Course {
  Course(const Supervisor& home, Graph given_graph, rl::Model given_model,
         rl::EnvironmentSpec given_environment, rl::AgentOptions given_options);

  /// What the ranks of a job must agree on.
  JobSettings terms() const;
  /// The model's variables that `values` depend on.
  std::vector<Variable> variables_behind(const std::vector<Value>& values) const;

  Graph graph;
  Graph scope = graph.scope("agent");
  rl::Model model;
  rl::EnvironmentSpec environment;
  rl::AgentOptions options;
  Session session;
  Session workers_session;  ///< The same one, unless that is on a GPU.
};

}  // namespace troupe::detail
