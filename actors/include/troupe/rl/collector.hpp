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
  std::int64_t end = 0;  ///< Where it ended in the trajectory: `step * environments + environment`.
};

/// The transitions of one rollout. Each tensor's first two axes are the step and the environment,
/// unless it says otherwise.
struct Trajectory {
  Tensor observations{};
  Tensor actions{};  ///< As the policy chose them, before they were clipped to a `Box`.
  Tensor rewards{};
  /// What each action led to, before any reset. See `CollectOptions`.
  Tensor next_observations{};
  Tensor terminated{};
  Tensor truncated{};
  Record extras{};                  ///< What the policy gave besides its actions.
  std::vector<Episode> episodes{};  ///< The episodes that ended in this rollout, in order.

  /// A row for each observation that a step led to, and that no step of the rollout started from:
  /// the last of each episode, and the last of each environment.
  Tensor final_observations{};
  /// i64: the row that each action led to, among the rows of `observations`, numbered as for
  /// `Episode::end`, followed by `final_observations`.
  Tensor next_rows{};
  /// Only in an `Agent` with a recurrent model: the state with which the policy read each of those
  /// rows, or would have.
  Tensor states{};
  InfoTotals infos{};
};

struct CollectOptions {
  /// Whether to fill `Trajectory::next_observations`. That doubles a rollout's memory, and
  /// `next_rows` says the same.
  bool next_observations = true;
};

/// Takes a row of observations for each environment. Gives their actions as its first tensor, and
/// after that any tensors to keep as `Trajectory::extras`.
using Policy = Callback<Record(const Tensor&)>;

/// Collects rollouts from some environments. Only the worker that made it may call it. It checks
/// the type of every action, observation and reward, and refuses numbers that are not finite.
class Collector {
 public:
  Collector(const Worker& self, const EnvironmentSpec& spec, std::int64_t environments,
            std::uint64_t seed);

  /// Takes `steps` steps in each environment. Episodes go on from one call to the next. After a
  /// call has thrown, the next call resets all the environments.
  Task<Trajectory> async_collect(std::int64_t steps, Policy policy, CollectOptions options = {});

  /// Gives up the episodes in progress, so that the next call resets all the environments.
  void restart() { observations_ = {}; }

  // A policy may call these two.

  /// Whether the observation that this environment shows now is the first of an episode.
  bool is_starting(std::int64_t environment) const {
    return in_progress_.at(environment).length == 0;
  }
  /// A picture of the first environment.
  Task<Tensor> async_render() { return environments_->render(); }

 private:
  void require_usable_rows(std::string_view what, const Tensor& observations) const;
  /// Checks `step`, and sets its `next_observations` if the environments left those null.
  void check_and_complete(VectorStep& step) const;
  /// Adds the step to the episodes in progress, and moves those that it ends to `ended`.
  void track_episodes(const VectorStep& step, std::int64_t time, std::vector<Episode>& ended);

  ActionSpace actions_;
  TensorType observations_type_;
  ObservationParts parts_;
  std::uint64_t seed_;
  std::unique_ptr<VectorEnvironment> environments_;
  std::vector<Episode> in_progress_;
  Tensor observations_;  // Null until there has been a reset.
};

}  // namespace troupe::rl
