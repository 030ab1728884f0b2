#pragma once

#include <functional>
#include <vector>

#include <troupe/graph.hpp>

/// @file
/// Branches and loops inside a graph. Each function that you pass is called while the op is built,
/// to add the ops of a branch or of one step. Those ops are compiled once, however many steps a run
/// takes. They may use any earlier value and any variable, but their own results must not be used
/// outside the function, except by returning them.
///
/// All three ops have gradients. They need a graph: on arrays, use C++'s own `if` and `for`.
namespace troupe {

/// The results of `if_true` in a run in which `condition`, a single boolean, holds, and otherwise
/// those of `if_false`. The ops of the other branch do not run. Both branches must give the same
/// number of values, of the same element types and ranks.
std::vector<Value> cond(const Arg& condition, const std::function<std::vector<Value>()>& if_true,
                        const std::function<std::vector<Value>()>& if_false);

/// What one step of `scan` gives, and also what the whole scan gives.
struct Scanned {
  /// The state after a step, which must keep the types and shapes of the initial state.
  std::vector<Value> state{};
  /// Further results of a step. The scan stacks each along a new first axis.
  std::vector<Value> outputs{};
};

struct ScanOptions {
  /// Takes the rows from last to first. Each output stays at the position of its row.
  bool reverse = false;
};

/// Calls `step(state, rows)` for each position along the first axis of `sequences`, of which there
/// must be at least one, all equally long. `rows` has the row of each sequence at that position.
///
/// The gradient keeps the state of every step, and computes the rest of a step again.
Scanned scan(const std::function<Scanned(const std::vector<Value>& state,
                                         const std::vector<Value>& rows)>& step,
             const std::vector<Value>& initial, const std::vector<Value>& sequences,
             ScanOptions options = {},
             std::source_location where = std::source_location::current());

/// Replaces the state with `body(state)` for as long as `condition(state)`, a single boolean,
/// holds, and gives the last state. A dimension that is open in the initial state may change from
/// step to step, but the loop then has no gradient. Cancelling a run ends its loop.
std::vector<Value> while_loop(
    const std::function<Value(const std::vector<Value>& state)>& condition,
    const std::function<std::vector<Value>(const std::vector<Value>& state)>& body,
    const std::vector<Value>& initial,
    std::source_location where = std::source_location::current());

}  // namespace troupe
