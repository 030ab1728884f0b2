#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include <troupe/rl/spaces.hpp>
#include <troupe/tensor.hpp>
#include <troupe/worker.hpp>

namespace troupe::detail {
struct ActionParts;
}

/// Environments, with Gymnasium's meaning. The worker that makes an environment is the only one to
/// call it. A call may await anything, but must not block: see `BlockingPool`.
namespace troupe::rl {

/// The result of one action.
struct Step {
  Tensor observation{};
  double reward = 0;
  bool terminated = false;               ///< The task has ended, and nothing more can be earned.
  bool truncated = false;                ///< The episode is cut short, as by a time limit.
  std::map<std::string, double> info{};  ///< Numbers whose means the agent logs, as "info/NAME".
};

/// The sum of some steps' values of one `Step::info`, and the number of those steps.
struct InfoTotal {
  void operator+=(const InfoTotal& more) { *this = {sum + more.sum, count + more.count}; }

  double sum = 0;
  std::int64_t count = 0;
};
using InfoTotals = std::map<std::string, InfoTotal>;

/// The base of your own environment. Derive from it, and set `EnvironmentSpec::make`.
class Environment {
 public:
  virtual ~Environment() = default;

  /// Starts an episode, and gives its first observation. The first call has a seed. Later calls
  /// have none, and continue the same stream of random numbers.
  virtual Task<Tensor> reset(std::optional<std::uint64_t> seed) = 0;
  /// Takes one action. After an episode has ended, the next call is `reset`.
  virtual Task<Step> step(Tensor action) = 0;
  /// A picture of the present state, as `u8[height, width, 3]`. Only a video needs it. By default
  /// it throws `Errc::unsupported`.
  virtual Task<Tensor> render();
};

/// The result of one step of several environments. Each tensor has a row for each environment.
struct VectorStep {
  Tensor observations{};  ///< Where an episode has ended, the next episode's first observation.
  Tensor rewards{};       ///< f32.
  Tensor terminated{};    ///< Booleans.
  Tensor truncated{};     ///< Booleans.
  /// The observations that the actions led to, before any reset. It may be null if no episode has
  /// ended.
  Tensor next_observations{};
  /// Set both (f64 and i64) to report episodes yourself, as when a wrapper has changed the rewards.
  /// Each row with a length above 0 then counts as a finished episode. If both are null, an episode
  /// is reported whenever one ends, with the sum of its rewards as its return.
  Tensor episode_returns{};
  Tensor episode_lengths{};
  /// Over all the environments. It may be kept back, and then cover several steps at once.
  InfoTotals infos{};
};

/// Several environments that step together. An environment whose episode ends is reset
/// within that same step.
class VectorEnvironment {
 public:
  virtual ~VectorEnvironment() = default;

  /// Environment `i` gets `seed + i`.
  virtual Task<Tensor> reset(std::uint64_t seed) = 0;
  /// Takes a row of `actions` in each environment.
  virtual Task<VectorStep> step(Tensor actions) = 0;
  /// As `Environment::render`, for the first environment.
  virtual Task<Tensor> render();
};

/// A kind of environment, and how to make it. Set `make` or `make_vector`. Each worker calls that
/// function whenever it starts or restarts, so it may be called from several threads at once.
struct EnvironmentSpec {
  std::string name{};
  TensorType observation{};  ///< The type of one environment's observation.
  /// For named observations and action masks. `observation` is then `observation_parts.type()`.
  ObservationParts observation_parts{};
  ActionSpace actions{};
  std::optional<std::int64_t> max_episode_steps{};  ///< Truncates the episodes of `make`.
  std::optional<double> reward_threshold{};         ///< The mean return that counts as solving it.
  double frames_per_second = 30;  ///< For a video that shows one `render` for each step.
  /// Makes one environment. A worker that has several steps them one after another.
  std::function<std::unique_ptr<Environment>(const Worker&)> make{};
  /// Makes all `count` of a worker's environments, as one object that steps them together.
  std::function<std::unique_ptr<VectorEnvironment>(const Worker&, std::int64_t count)>
      make_vector{};
  /// Set by `rl::gymnasium`, to map `actions` to Python's action space. Leave it as it is.
  std::shared_ptr<const detail::ActionParts> action_parts{};
};

}  // namespace troupe::rl

#ifdef TROUPE_DETAIL_UNSAFE_COROUTINES
// Extends the check of detail/compiler.hpp to coroutines that are members of an environment.
template <class T, class Self, class... Parameters>
  requires std::derived_from<Self, troupe::rl::Environment> ||
           std::derived_from<Self, troupe::rl::VectorEnvironment>
struct std::coroutine_traits<troupe::Task<T>, Self&, Parameters...> {
  TROUPE_DETAIL_NEEDS_COROUTINES_IF(std::is_class_v<Self>);
};
#endif
