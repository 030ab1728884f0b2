#pragma once

#include <troupe/rl/collector.hpp>

#include "actors/jobs/rl/row_ring.hpp"
#include "kernels/core/random.hpp"

namespace troupe::detail {

/// The replay buffer of an off-policy algorithm. It has a row for each observation, so that none is
/// stored twice. The row of a step also has its action and its reward, and says how many rows ahead
/// its next observation is. Since that is always ahead, dropping the oldest rows spoils no other.
class TransitionBuffer {
 public:
  /// As in `OffPolicyAlgorithm::Transitions`.
  struct Minibatch {
    Tensor observations, actions, rewards, discounts, next_observations;
  };

  TransitionBuffer(const rl::EnvironmentSpec& spec, Index capacity);

  Index row_bytes() const { return ring_.row_bytes(); }
  void add(const rl::Trajectory& trajectory);
  /// Draws steps uniformly, with replacement. There must be some.
  Minibatch sample(Index count, int n_steps, double gamma, kernels::RandomStream stream) const;

  /// The rows, as tensors named "replay/PIECE/COLUMN", with no copy.
  NamedTensors save() const;
  /// Adds the rows that `save` gave, and frees each piece as soon as it has been copied.
  void restore(NamedTensors& saved);

 private:
  RowRing ring_;
};

}  // namespace troupe::detail
