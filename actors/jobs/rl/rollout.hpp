#pragma once

#include <troupe/rl/collector.hpp>

namespace troupe::detail {

/// What a worker sends to the learner for one rollout.
struct Rollout {
  /// To and from the `Record` that a queue carries. The trajectory's `infos` stay behind.
  Record pack() &&;
  static Rollout unpack(Record record);

  std::int64_t worker = 0;
  std::int64_t version = 0;  ///< Of the weights that chose all its actions.
  rl::Trajectory trajectory{};
};

}  // namespace troupe::detail
