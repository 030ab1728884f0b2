#pragma once

#include <troupe/rl/agent.hpp>

namespace troupe::detail {

/// What an agent was given, checked, and the session that all of its parts share.
struct Course {
  Course(const Supervisor& home, Graph given_graph, rl::Model given_model,
         rl::EnvironmentSpec given_environment, rl::AgentOptions given_options);

  /// The model's variables that `values` depend on.
  std::vector<Variable> variables_behind(const std::vector<Value>& values) const;

  Graph graph;
  Graph scope = graph.scope("agent");
  rl::Model model;
  rl::EnvironmentSpec environment;
  rl::AgentOptions options;
  Session session;
};

}  // namespace troupe::detail
