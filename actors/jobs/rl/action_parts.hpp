#pragma once

#include <troupe/rl/environment.hpp>
#include <troupe/signature.hpp>

namespace troupe::detail {

/// One array of the action that a Gymnasium environment takes.
struct ActionPart {
  std::string name;
  TensorType type{};
  bool is_discrete = false;  ///< Whether each element is a choice, and not a number of a `Box`.
  // Each of these vectors has a number for each element: f64 if `type` is floating point, else i64.
  Tensor low{};
  Tensor high{};
  /// Added to the agent's number in a `Box`. It is 0 unless f32 is too coarse for the range.
  Tensor origin{};
};

/// How the agent's one action holds all the parts. The boxes' numbers lie side by side, and so do
/// the choices. If the agent makes only one choice, that is a mixed-radix number with a digit for
/// each element of each discrete part, the most significant first.
struct ActionParts {
  std::vector<ActionPart> all;
};

/// Converts rows of the agent's actions to the named parts that the environment takes. It does with
/// ops, for an exported policy, what `fit_actions` and troupe_gym/actions.py do during
/// training.
std::vector<NamedValue> environment_actions(const rl::EnvironmentSpec& spec, const Value& chosen);

/// For joint actions, `joint` is the agent's mask, with a value for each combination. This gives a
/// value to feed the environment's own mask to, and the joint mask as computed from that. For
/// other actions, both are `joint`.
std::pair<Value, Value> environment_mask(const rl::EnvironmentSpec& spec, const Value& joint);

}  // namespace troupe::detail
