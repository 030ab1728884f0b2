#pragma once

#include <bit>
#include <cstdint>
#include <limits>
#include <span>

#include "kernels/core/index.hpp"

// Ensembles of decision trees. A walk down a tree is a chain of dependent loads, whose turns a
// processor cannot predict. So every test is the same comparison of integers, which needs no
// branch, and several walks go on at once.
namespace troupe::kernels::forest {

/// A number as an integer that is ordered as the numbers are. Both zeros have one key, and nothing
/// lies between the keys of neighbouring numbers.
using Key = std::int64_t;

inline Key key_of(double x) {
  const auto bits = std::bit_cast<Key>(x);
  return bits < 0 ? std::numeric_limits<Key>::min() - bits : bits;
}

/// How many walks go on at once.
inline constexpr Index walks = 8;

/// A feature that the trees test. NaN gets the least key or the greatest, so a feature has two
/// columns if its missing values go both ways.
struct Column {
  Index feature = 0;
  Key missing = 0;
};

/// A walk goes on to the node `next + 1` if the column's key is above `threshold`, and otherwise to
/// `next`. A leaf has the greatest threshold, and is its own `next`.
struct Node {
  Key threshold = std::numeric_limits<Key>::max();
  std::uint32_t column = 0;
  std::uint32_t next = 0;
};

/// The positions of a leaf's votes.
struct Votes {
  std::uint32_t begin = 0;
  std::uint32_t end = 0;
};

struct Tree {
  std::uint32_t root = 0;
  std::uint32_t depth = 0;
};

enum class Aggregate : std::uint8_t { sum, least, greatest };

template <class Real>
struct Forest {
  std::span<const Column> columns;
  std::span<const Tree> trees;
  const Node* nodes = nullptr;
  const Votes* votes = nullptr;  ///< For each node.
  const std::uint32_t* vote_targets = nullptr;
  const Real* vote_weights = nullptr;
  Index targets = 0;
  Aggregate aggregate = Aggregate::sum;
};

/// How many keys `start` writes for that many rows.
constexpr Index key_count(Index rows, Index columns) { return round_up(rows, walks) * columns; }

/// Reads `rows` rows of `x`, which have `features` elements each, into `keys`. It also sets their
/// `scores` to 0 for a sum, and otherwise to NaN.
template <class Real>
void start(const Forest<Real>& forest, const Real* x, Index rows, Index features, Key* keys,
           Real* scores);

/// Aggregates the votes of `trees` into the rows' `scores`, one tree after another.
template <class Real>
void add_votes(const Forest<Real>& forest, Range trees, const Key* keys, Index rows, Real* scores);

}  // namespace troupe::kernels::forest
