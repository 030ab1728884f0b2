#pragma once

#include "engine/graph/subgraph.hpp"
#include "io/onnx/sequence.hpp"

namespace troupe::detail::onnx {

/// A while loop whose body is built. See `LoopLayout` for the order of the body's results.
struct WhileLoop {
  Value condition;
  Values state;
  Subgraph body;
  /// For each value of the state and then for each output, the axes to pad.
  std::vector<std::vector<int>> padded_axes;
};

struct LoopResults {
  Values state;
  std::vector<StackedSequence> outputs;  ///< With an element for each step.
};

/// Adds `loop` to its graph. The graph's loops can stack an output, and can keep a state for the
/// gradient, only if its shape is the same in every step. So if there are axes to pad, the loop
/// runs twice: once to find the greatest length of each such axis, and again with the axis padded
/// to that.
LoopResults add_padded_loop(const WhileLoop& loop);

}  // namespace troupe::detail::onnx
