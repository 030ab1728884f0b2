#include "kernels/cpu/forest.hpp"

#include <array>
#include <cmath>

// The keys are in groups of `walks` rows. Within a group, the rows' keys for one column are
// consecutive.
namespace troupe::kernels::forest {
namespace {

using Places = std::array<std::size_t, walks>;

/// Takes each walk from its root in `at` to its leaf. Walk `i` reads the row `i * RowStep` of the
/// group.
template <std::size_t RowStep>
[[gnu::always_inline]] inline void descend(const Node* nodes, const Key* keys, Index depth,
                                           Places& at) {
  // Most leaves of a deep tree lie far above the deepest. But a look at whether all walks have
  // ended is a branch that is often mispredicted, so it is taken only now and then.
  constexpr Index steps_between_looks = 4;
  for (Index left = depth; left > 0;) {
    const Index steps = left < 2 * steps_between_looks ? left : steps_between_looks;
#pragma GCC unroll 1
    for (Index step = 0; step < steps; ++step) {
#pragma GCC unroll 8
      for (std::size_t i = 0; i < walks; ++i) {
        const Node& node = nodes[at[i]];
        const Key key = keys[(std::size_t{node.column} * walks) + (i * RowStep)];
        at[i] = std::size_t{node.next} + (key > node.threshold ? 1 : 0);
      }
    }
    left -= steps;
    if (left == 0) return;
    std::size_t moves = 0;
    for (const std::size_t place : at) moves |= nodes[place].next ^ place;
    if (moves == 0) return;
  }
}

template <class Real, class Merge>
void merge_votes(const Forest<Real> forest, Range trees, const Key* keys, Index rows, Real* scores,
                 Merge merge) {
  const auto vote = [&](std::size_t leaf, Index row) {
    Real* const own = scores + (row * forest.targets);
    const Votes votes = forest.votes[leaf];
#pragma GCC unroll 1
    for (std::size_t i = votes.begin; i < votes.end; ++i)
      own[forest.vote_targets[i]] = merge(own[forest.vote_targets[i]], forest.vote_weights[i]);
  };
  const Index columns = std::ssize(forest.columns);
  const Index grouped = rows - (rows % walks);
  Places at{};
  // Whole groups of rows go down one tree together, which then stays in the cache.
  for (Index tree = trees.begin; tree < trees.end && grouped > 0; ++tree) {
    for (Index row = 0; row < grouped; row += walks) {
      at.fill(forest.trees[tree].root);
      descend<1>(forest.nodes, keys + (row * columns), forest.trees[tree].depth, at);
#pragma GCC unroll 8
      for (Index i = 0; i < walks; ++i) vote(at[i], row + i);
    }
  }
  // Each other row goes down several trees at once.
  for (Index first = trees.begin; first < trees.end && grouped < rows; first += walks) {
    const Index count = std::min(walks, trees.end - first);
    for (Index row = grouped; row < rows; ++row) {
      Index depth = 0;
      for (Index i = 0; i < walks; ++i) {
        const Tree& tree = forest.trees[first + std::min(i, count - 1)];
        at[i] = tree.root;
        depth = std::max<Index>(depth, tree.depth);
      }
      if (depth > 0)
        descend<0>(forest.nodes, keys + (grouped * columns) + (row - grouped), depth, at);
#pragma GCC unroll 8
      for (Index i = 0; i < walks; ++i) {
        if (i < count) vote(at[i], row);
      }
    }
  }
}

}  // namespace

template <class Real>
void start(const Forest<Real>& forest, const Real* x, Index rows, Index features, Key* keys,
           Real* scores) {
  const std::span<const Column> columns = forest.columns;
  for (Index row = 0; row < rows; ++row) {
    Index at = ((row - (row % walks)) * std::ssize(columns)) + (row % walks);
    for (const auto [feature, missing] : columns) {
      const Real value = x[(row * features) + feature];
      keys[at] = std::isnan(value) ? missing : key_of(value);
      at += walks;
    }
  }
  std::fill_n(scores, rows * forest.targets,
              forest.aggregate == Aggregate::sum ? 0 : std::numeric_limits<Real>::quiet_NaN());
}

template <class Real>
void add_votes(const Forest<Real>& forest, Range trees, const Key* keys, Index rows, Real* scores) {
  if (forest.aggregate == Aggregate::sum)
    return merge_votes(forest, trees, keys, rows, scores, [](Real a, Real b) { return a + b; });
  merge_votes(forest, trees, keys, rows, scores,
              [is_least = forest.aggregate == Aggregate::least](Real a, Real b) {
                return is_least ? std::fmin(a, b) : std::fmax(a, b);
              });
}

template void start(const Forest<float>&, const float*, Index, Index, Key*, float*);
template void start(const Forest<double>&, const double*, Index, Index, Key*, double*);
template void add_votes(const Forest<float>&, Range, const Key*, Index, float*);
template void add_votes(const Forest<double>&, Range, const Key*, Index, double*);

}  // namespace troupe::kernels::forest
