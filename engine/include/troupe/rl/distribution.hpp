#pragma once

#include <troupe/ops/random.hpp>

namespace troupe::rl {

/// One distribution over actions for each row of a batch. All of its functions build ops.
class Distribution {
 public:
  /// A distribution over the last axis of `logits`. Its actions are i64, and lack that axis. An
  /// action whose logit is minus infinity is never chosen.
  static Distribution categorical(const Arg& logits);
  /// Independent normals along the last axis of `mean`, to which `log_deviation` broadcasts.
  static Distribution gaussian(const Arg& mean, const Arg& log_deviation);

  /// One random action for each row. No gradient flows back through it.
  Value sample(const RandomKey& key) const;
  /// The most likely action.
  Value mode() const;

  /// The log-probability of each row's action. `actions` is shaped like a sample.
  Value log_prob(const Arg& actions) const;
  /// One number for each row.
  Value entropy() const;

 private:
  Distribution() = default;

  Value head_;           // The logits, or the mean.
  Value log_deviation_;  // Null if it is categorical.
};

}  // namespace troupe::rl
