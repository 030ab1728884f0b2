#pragma once

#include <troupe/rl/environment.hpp>
#include <troupe/signature.hpp>

namespace troupe::detail {

/// One array of the action that a Gymnasium environment takes.
struct ActionPart {
  std::string name;
  TensorType type;
  // Vectors with a number for each element: f64 for floating point, and otherwise i64.
  Tensor low;
  Tensor high;
  Tensor origin;  ///< What the agent's 0 stands for, in a `Box`.
};

/// The parts of a `Box` lie side by side. Those of a `Discrete` are the digits of its number, the
/// most significant first.
struct ActionParts {
  std::vector<ActionPart> all;
};

/// Rows of `chosen` actions as the environment takes them, by name. It is the graph's form of
/// `fit_actions`, and then of `Actions.unpack` in gym_adapter.py.
std::vector<NamedValue> environment_actions(const rl::EnvironmentSpec& spec, const Value& chosen);

}  // namespace troupe::detail
