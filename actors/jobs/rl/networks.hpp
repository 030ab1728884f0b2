#pragma once

#include <troupe/rl/model.hpp>

// The pieces of the standard networks that also complete a user's own network.
namespace troupe::detail {

/// The parts of an observation. A plain one has just one.
std::vector<rl::ObservationPart> parts_of(const rl::EnvironmentSpec& spec);

/// A one-hot vector of booleans for each element of `rows`, side by side.
Value one_hot_vectors(const Value& rows, const std::vector<rl::Categories>& categories);

/// Throws unless a network with `heads` can choose the environment's actions.
void require_heads(const rl::EnvironmentSpec& spec, rl::Heads heads);

/// The inputs of a network, and the outputs that it has so far.
struct PartialNetwork {
  /// Adds the input "observations" to `scope`.
  PartialNetwork(const Graph& scope, const rl::EnvironmentSpec& spec);

  Value observations;
  std::vector<NamedValue> parts;  ///< As `Model::parts`.
  /// Action values, or else logits and then the means of a box. The means are in the box's units
  /// or, with critics, are what tanh squashes.
  Value policy;
  Value log_deviation;  ///< In the units of the means.
  Value value;
  Value state;
  Value next_state;
};

/// A model with the `policy` of `network`. What else `options.heads` needs and `network` lacks
/// comes from standard layers.
rl::Model complete_network(const Graph& scope, const rl::EnvironmentSpec& spec,
                           const rl::MlpOptions& options, PartialNetwork network);

}  // namespace troupe::detail
