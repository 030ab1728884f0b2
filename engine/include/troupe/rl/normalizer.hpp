#pragma once

#include <troupe/graph.hpp>

namespace troupe::rl {

/// Standardises each feature of an observation by the running mean and deviation of all
/// observations that `update` has added. Before the first update, it only clips.
class Normalizer {
 public:
  /// `shape` is that of one observation, and `limit` must be above 0.
  Normalizer(const Graph& scope, const Shape& shape, double limit = 10);

  /// Standardises rows of observations of any numeric type. The result is f32, clipped to `[-limit,
  /// limit]`.
  Value operator()(const Arg& observations) const;
  /// As that, but it only divides by the deviation, so that signs are kept, as rewards need.
  Value scale(const Arg& observations) const;
  /// An update (see `assign`) that adds these rows to the statistics. Runs that overlap lose no
  /// rows.
  Value update(const Arg& observations) const;

  Variable sums;  ///< For each feature, in f64: the count, the sum and the sum of squares.

 private:
  Value standardize(const Arg& observations, bool centers) const;

  double limit_;
};

}  // namespace troupe::rl
