#pragma once

#include <troupe/rl/off_policy.hpp>

#include "actors/jobs/rl/algorithms/algorithms.hpp"

namespace troupe::detail {

/// What SAC and TD3 share: an actor for a bounded box, and critics of its actions. Variables that
/// both read, such as an encoder of images, are trained by the critics alone.
class BoxCritics : public rl::OffPolicyAlgorithm {
 protected:
  BoxCritics(const rl::AlgorithmContext& given, const rl::ReplayOptions& replay, std::string name,
             Metadata settings);

  /// The least of the critics' estimates for `actions`.
  Value least_q(const Value& actions) const;
  /// The sum of the critics' mean squared errors.
  Value critic_error(const Value& target) const;
  Value clip_to_box(const Value& actions) const;
  /// `actions`, or uniform ones until the learning starts.
  Value random_at_first(const Value& actions, const RandomKey& key, const Value& steps) const;

  Value half_width_;  ///< Of the box, in each dimension.
  std::vector<Variable> critic_parameters_;

 private:
  Value low_;
  Value high_;
  std::int64_t learning_starts_;
};

}  // namespace troupe::detail
