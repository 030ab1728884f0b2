#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include <troupe/callback.hpp>
#include <troupe/checkpoint.hpp>
#include <troupe/optim.hpp>
#include <troupe/rl/model.hpp>
#include <troupe/runtime.hpp>
#include <troupe/session.hpp>
#include <troupe/summary_writer.hpp>
#include <troupe/supervisor.hpp>

namespace troupe {
namespace detail {
class Learner;
}

namespace rl {

/// Each update takes one rollout from every worker, all of the newest weights. So the weights do
/// not depend on timing or on the number of threads.
struct Ppo {
  int epochs = 10;                   ///< Passes over those rollouts.
  std::int64_t minibatch = 64;       ///< In rows. Those left over are shared out.
  double clip = 0.2;                 ///< As in `PpoLossOptions`.
  std::optional<double> value_clip;  ///< As in `PpoLossOptions`.
  bool normalize_advantages = true;  ///< As in `PpoLossOptions`.
};

/// Workers play on without waiting, and the learner corrects for their lag with V-trace.
struct Impala {
  /// Rollouts in an update. By default, one for each of up to 4 workers, or for every 4 if that is
  /// more. The lag is about `workers / batch`.
  std::optional<int> batch;
  double rho_bar = 1;  ///< As in `VtraceOptions`.
  double c_bar = 1;    ///< As in `VtraceOptions`.
};

/// Each worker computes its own rollout's gradient, and the learner applies them as they come.
struct A3c {
  /// Gradients that are averaged in an update. By default, one for each 16 workers or part of that.
  std::optional<int> batch;
};

/// How an `Agent` learns. Later releases may add alternatives.
using Algorithm = std::variant<Ppo, Impala, A3c>;

/// Counts are over all resumes, but those from `max_lag` to `steps_per_second` are since it
/// started.
struct AgentStatus {
  std::int64_t steps = 0;    ///< Of environments, in the rollouts that have reached the learner.
  std::int64_t version = 0;  ///< Of the weights: how many batches they have learnt from.
  std::int64_t episodes = 0;
  std::optional<double> mean_return;  ///< Of the last 100 episodes, or of all if there are fewer.
  bool solved = false;                ///< There are 100, and they reach `target_return`.
  /// Of the latest update, by the tags that they are logged under.
  std::map<std::string, double> losses;

  std::int64_t max_lag = 0;   ///< The most versions by which a rollout that was used was behind.
  std::int64_t dropped = 0;   ///< Rollouts that were too far behind.
  std::int64_t restarts = 0;  ///< Of workers.
  double steps_per_second = 0;

  std::int64_t resumed_from_step = 0;      ///< That of the checkpoint that it restored, or 0.
  std::vector<Error> skipped_checkpoints;  ///< Why each newer one could not be used.
};

/// The learner waits for a hook. What one throws ends the run.
using AgentHook = Callback<void(const AgentStatus&)>;

/// Steps are those of single environments.
struct AgentOptions {
  Algorithm algorithm;  ///< `Ppo` by default.
  optim::Rule optimizer = optim::Adam{.rate = 3e-4, .epsilon = 1e-5};
  double gamma = 0.99;                            ///< The discount.
  double lambda = 0.95;                           ///< Of GAE, or of V-trace.
  double value_weight = 0.5;                      ///< Of the value's error, in the loss.
  double entropy_weight = 0;                      ///< Of the entropy bonus, in the loss.
  std::optional<double> max_gradient_norm = 0.5;  ///< See `optim::clip_by_global_norm`.
  double reward_scale = 1;  ///< For learning. Returns are reported as they were earned.

  /// The learner's. Workers act on the CPU, where a few rows take less time than a launch does.
  Device device;

  int workers = 4;                   ///< At most 4,096.
  std::int64_t environments = 1;     ///< For each worker.
  std::int64_t rollout_steps = 128;  ///< For each environment.
  /// A rollout that is more versions behind is dropped. By default, twice the lag that workers of
  /// one speed can have.
  std::optional<std::int64_t> max_lag;
  /// For environments, actions and minibatches. The weights' is the graph's.
  std::uint64_t seed = 0;

  /// It ends after the update that reaches this or `target_return`.
  std::int64_t max_steps = 1'000'000;
  std::optional<double> target_return;  ///< For `AgentStatus::mean_return`.

  /// For event files, and for `checkpoints/`. If it is empty, nothing is written.
  std::filesystem::path logdir;
  std::int64_t log_every = 1000;      ///< In steps. At least 1.
  std::int64_t checkpoint_every = 0;  ///< Besides one at the end.
  int keep_checkpoints = 3;           ///< How many of the newest stay. At least 1.
  Metadata metadata;  ///< Saved in each checkpoint. Keys that start with "agent." are reserved.

  AgentHook on_start;  ///< After restoring.
  AgentHook after_update;

  /// The run fails, with the worker's name, if its environments take longer over a reset or a step.
  std::chrono::nanoseconds step_deadline = std::chrono::minutes(5);
  /// The same if a worker has been restarted more often than this since it last finished a rollout
  /// in which an episode ended.
  int max_failed_rollouts = 20;
  /// The name, the limit on all workers' restarts, and so on. A restarted worker makes new
  /// environments, and its unfinished rollout and episodes are lost.
  /// Assigning all of it also replaces these defaults: set its fields one by one.
  SupervisorOptions supervisor{.max_restarts = 100,
                               .backoff = std::chrono::milliseconds(1),
                               .max_backoff = std::chrono::milliseconds(20),
                               .name = "agent"};
};

/// Rollout workers, a queue of their trajectories, a learner, a weight publisher and a writer, as
/// one supervision tree. It restores the newest checkpoint, or else initialises. Copies refer to
/// the same job and may be used from any thread. Dropping the last stops it, as it does a
/// supervisor.
class Agent {
 public:
  /// Trains the trainable variables of `graph`, saves all of them, and adds its own values in the
  /// scopes "agent" and "optimizer".
  Agent(const Parent& parent, const Graph& graph, Model model, EnvironmentSpec environment,
        AgentOptions options = {});

  /// Completes with the last checkpoint written and the logs flushed. It can be called once.
  /// Cancelling it stops the workers at once, with no further checkpoint. If the environments have
  /// crashed more than once and finished no episode, it saves, and then fails with the last crash.
  template <CompletionFor<AgentStatus> Token = DefaultToken>
  auto async_run(Token&& token = {}) const {
    return detail::initiate<AgentStatus>(
        endpoint(), "run", [self = *this](auto& reply) { self.start_run(reply); },
        std::forward<Token>(token));
  }
  AgentStatus run() const;

  /// Makes `run` end normally after this update, without waiting for rollouts.
  void request_stop() const noexcept;

  /// For hooks, and for using the model afterwards.
  const Session& session() const noexcept;
  /// For hooks. On rank N of a `Cluster`, other than 0, it is the run `rank-N`. Throws
  /// `Errc::invalid_argument` if there is no `logdir`.
  const SummaryWriter& logs() const;

 private:
  std::shared_ptr<detail::Endpoint> endpoint() const;
  void start_run(detail::Reply<AgentStatus>& reply) const;

  std::shared_ptr<detail::Learner> learner_;
  Supervisor home_;  // Goes first, so that the workers stop before what they use.
};

/// An agent's checkpoint of any format, in the present one and with a policy that acts as it did.
/// An `Agent` does this as it resumes. Call it before you restore such a checkpoint yourself.
/// Throws `Errc::unsupported` for a later format.
Checkpoint migrate(Checkpoint checkpoint, const EnvironmentSpec& spec);

}  // namespace rl
}  // namespace troupe
