#pragma once

#include <troupe/graph.hpp>

namespace troupe::rl {

/// Scales each feature of an observation by the mean and the deviation of all that it has been
/// shown. Until it has been shown some, it only clips.
class Normalizer {
 public:
  /// `shape` is that of one observation, and `limit` must be above 0.
  Normalizer(const Graph& scope, const Shape& shape, double limit = 10);

  /// Rows of observations of any numeric type, as f32 within `limit` of 0.
  Value operator()(const Arg& observations) const;
  /// An update (see `assign`) that shows it these rows. Overlapping runs lose none.
  Value update(const Arg& observations) const;

  Variable sums;  ///< Of 1, of each feature and of its square, in f64.

 private:
  double limit_;
};

}  // namespace troupe::rl
