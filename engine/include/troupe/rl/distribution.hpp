#pragma once

#include <troupe/ops/random.hpp>

namespace troupe::rl {

/// One distribution over actions for each row of a batch. All of its functions build ops.
class Distribution {
 public:
  /// Over the last axis of `logits`. Its actions are i64, without that axis. A logit of minus
  /// infinity rules its action out.
  static Distribution categorical(const Arg& logits);
  /// Independent normals along the last axis of `mean`, to which `log_deviation` broadcasts.
  static Distribution gaussian(const Arg& mean, const Arg& log_deviation);

  /// No gradient flows back through it.
  Value sample(const RandomKey& key) const;
  /// The most likely action.
  Value mode() const;

  /// One number for each row. `actions` is shaped like a sample.
  Value log_prob(const Arg& actions) const;
  /// One number for each row.
  Value entropy() const;

 private:
  Distribution() = default;

  Value head_;           // The logits, or the mean.
  Value log_deviation_;  // Null if it is categorical.
};

}  // namespace troupe::rl
