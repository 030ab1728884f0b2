#pragma once

#include <vector>

#include <troupe/graph.hpp>

#include "engine/tensor/shapes.hpp"
#include "kernels/cpu/forest.hpp"

namespace troupe::detail {

/// Decision trees, as a model's file describes them. Several branches may lead to one node.
struct TreeEnsemble {
  /// How a node compares its feature: with its threshold, or for `member`, with its members.
  enum class Test : std::uint8_t { at_most, below, at_least, above, equal, unequal, member, leaf };

  struct Node {
    Test test = Test::leaf;
    /// Whether NaN takes the true branch. It always does for `unequal`.
    bool missing_is_true = false;
    Index feature = 0;
    double threshold = 0;
    Index if_true = 0;   ///< A position in `nodes`.
    Index if_false = 0;  ///< Likewise.
    kernels::Range members{};
  };

  /// What a leaf gives to one target. A leaf may have any number of votes.
  struct Vote {
    Index leaf = 0;
    Index target = 0;
    double weight = 0;
  };

  std::vector<Node> nodes{};
  std::vector<Index> roots{};
  std::vector<Vote> votes{};
  std::vector<double> members{};
  Index targets = 1;
  kernels::forest::Aggregate aggregate = kernels::forest::Aggregate::sum;
};

/// The `[rows, targets]` scores of `x`, which is f32 or f64 `[rows, features]`. Votes are
/// aggregated in the order of the trees. The least or the greatest of no votes is NaN.
///
/// Throws `Errc::bad_format` if the branches form a cycle, or if a position is out of range.
Value tree_ensemble(const Arg& x, const TreeEnsemble& trees);

}  // namespace troupe::detail
