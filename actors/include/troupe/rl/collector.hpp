#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include <troupe/callback.hpp>
#include <troupe/queue.hpp>
#include <troupe/rl/environment.hpp>

namespace troupe::rl {

/// An episode that has ended.
struct Episode {
  double total_reward = 0;
  std::int64_t length = 0;
  std::int64_t end = 0;  ///< Its last transition, as `step * environments + environment`.
};

/// Transitions. Each tensor's first two axes are the step and the environment.
struct Trajectory {
  Tensor observations;
  Tensor actions;  ///< As they were chosen. The environment got them clipped to its `Box`.
  Tensor rewards;
  Tensor next_observations;  ///< Before any reset.
  Tensor terminated;
  Tensor truncated;
  Record extras;                  ///< What the policy gave besides its actions.
  std::vector<Episode> episodes;  ///< Those that ended here, in order.
};

/// From an observation for each environment to their actions, and then any other tensors to keep.
using Policy = Callback<Record(const Tensor&)>;

/// Plays some environments, for the one worker that made it. It checks all that they are given and
/// give back, and refuses numbers that are not finite.
class Collector {
 public:
  Collector(const Worker& self, const EnvironmentSpec& spec, std::int64_t environments,
            std::uint64_t seed);

  /// Takes `steps` steps in each environment. Episodes go on from one call to the next, unless it
  /// throws: they then start afresh.
  Task<Trajectory> async_collect(std::int64_t steps, Policy policy);

 private:
  /// Adds the step to the episodes in progress, and moves those that it ends to `ended`.
  void count(const VectorStep& step, std::int64_t time, std::vector<Episode>& ended);

  ActionSpace actions_;
  TensorType observations_type_;
  std::uint64_t seed_;
  std::unique_ptr<VectorEnvironment> environments_;
  std::vector<Episode> in_progress_;
  Tensor observations_;  // Null until there has been a reset.
};

}  // namespace troupe::rl
