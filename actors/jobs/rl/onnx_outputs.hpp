#pragma once

#include <troupe/rl/model.hpp>

namespace troupe::detail {

/// What an ONNX policy gives. Only `policy` is always there.
struct OnnxOutputs {
  /// Finds each by its name and its shape. Throws, with the outputs that it found and those it
  /// expected, unless their meanings are clear.
  OnnxOutputs(const std::vector<NamedValue>& outputs, const rl::EnvironmentSpec& spec,
              rl::Heads heads);

  Value policy;         ///< A matrix of logits, probabilities or action values, and then of means.
  Value value;          ///< A vector.
  Value log_deviation;  ///< It broadcasts to the means.
};

/// `policy` with logits in place of any probabilities, and with its means in the agent's units.
/// `sample` feeds the network a few rows, on which probabilities show themselves.
Value with_logits(const Value& policy, const rl::EnvironmentSpec& spec, rl::Heads heads,
                  const Feeds& sample);

/// What tanh must squash to give `actions`, once that is scaled to `box`.
Value unsquashed(const Value& actions, const rl::Box& box);

}  // namespace troupe::detail
