#pragma once

#include <utility>

#include <troupe/rl/spaces.hpp>

namespace troupe::detail {

/// The map `center + scale * x` from a network's outputs to the actions of a box. Where the box is
/// bounded, it takes -1 and 1 to the bounds.
struct BoxUnits {
  explicit BoxUnits(const rl::Box& box);

  /// The center and the scale as variables of `scope`. They are then saved with the weights, which
  /// mean nothing without them.
  std::pair<Value, Value> as_variables(const Graph& scope) const;

  Tensor center;
  Tensor scale;
  bool is_bounded = true;
};

}  // namespace troupe::detail
