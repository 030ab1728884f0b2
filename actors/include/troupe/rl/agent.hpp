#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <troupe/callback.hpp>
#include <troupe/checkpoint.hpp>
#include <troupe/checkpoint_directory.hpp>
#include <troupe/optim.hpp>
#include <troupe/rl/algorithm_options.hpp>
#include <troupe/rl/evaluation.hpp>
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

/// How far an `Agent` has got.
struct AgentStatus {
  // These include what was done before a resume.
  std::int64_t steps = 0;    ///< Environment steps in the rollouts that have reached the learner.
  std::int64_t version = 0;  ///< The version of the weights: the batches of rollouts learnt from.
  std::int64_t episodes = 0;
  std::optional<double> mean_return{};  ///< Of the last 100 episodes, or of all if there are fewer.
  bool solved = false;  ///< 100 episodes have finished, and `mean_return` reaches `target_return`.
  std::optional<double> best_eval_return{};  ///< The highest `eval_return` so far.

  // These are of the present run alone.
  std::optional<double> eval_return{};  ///< The mean return of the latest evaluation.
  /// The latest update's losses, by the tags that they are logged under.
  std::map<std::string, double> losses{};
  std::int64_t max_lag = 0;   ///< The largest lag, in versions, of a rollout that was learnt from.
  std::int64_t dropped = 0;   ///< Rollouts that were dropped for too large a lag.
  std::int64_t restarts = 0;  ///< How often workers have been restarted.
  double steps_per_second = 0;

  std::int64_t resumed_from_step = 0;  ///< The step of the checkpoint that was restored, or 0.
  /// Why each checkpoint that is newer than the restored one could not be used.
  std::vector<Error> skipped_checkpoints{};
};

/// The learner waits while a hook runs. An exception from a hook ends the run.
using AgentHook = Callback<void(const AgentStatus&)>;

/// A step here is one action in one environment.
struct AgentOptions {
  Algorithm algorithm{};  ///< `Ppo` by default.
  optim::Rule optimizer = optim::Adam{.rate = 3e-4, .epsilon = 1e-5};
  /// The learning rate as a function of the environment steps so far, in place of the optimizer's
  /// own rate, which is a function of its updates.
  std::optional<optim::Schedule> rate_schedule{};
  double gamma = 0.99;                            ///< The discount.
  double lambda = 0.95;                           ///< The lambda of GAE or of V-trace.
  double value_weight = 0.5;                      ///< The weight of the value error in the loss.
  double entropy_weight = 0;                      ///< The weight of the entropy bonus in the loss.
  std::optional<double> max_gradient_norm = 0.5;  ///< See `optim::clip_by_global_norm`.
  /// Multiplies the rewards that the agent learns from. Reported returns are not scaled.
  double reward_scale = 1;
  /// Before that, divides them by the running deviation of the discounted return, and clips them
  /// to 10 either way.
  bool normalize_rewards = false;

  /// Where the learner computes. Workers always act on the CPU, where a few rows take less time
  /// than launching a GPU kernel does.
  Device device{};

  int workers = 4;                   ///< Rollout workers. At most 4,096.
  std::int64_t environments = 1;     ///< The environments of each worker.
  std::int64_t rollout_steps = 128;  ///< The steps of each environment in a rollout.
  /// A rollout is dropped if its weights are more than this many versions behind the learner's. The
  /// default is twice the lag that can arise when all workers are equally fast, or no limit for an
  /// off-policy algorithm.
  std::optional<std::int64_t> max_lag{};
  /// Seeds the environments, the actions and the minibatches. The graph's seed gives the weights.
  std::uint64_t seed = 0;

  /// The run ends after the update that reaches `max_steps` or `target_return`.
  std::int64_t max_steps = 1'000'000;
  std::optional<double> target_return{};  ///< Compared with `AgentStatus::mean_return`.

  /// The directory for event files and for `checkpoints/`. If it is empty, nothing is written.
  std::filesystem::path logdir{};
  std::int64_t log_every = 1000;  ///< In steps. At least 1.
  /// In steps, or 0 for none. A checkpoint is always written at the end.
  std::int64_t checkpoint_every = 0;
  int keep_checkpoints = 3;  ///< How many of the newest checkpoints are kept. At least 1.
  Metadata metadata{};  ///< Saved in each checkpoint. Keys that start with "agent." are reserved.
  /// What TensorBoard's HParams table shows. By default, these options and the algorithm's.
  std::optional<Metadata> hyperparameters{};
  /// The result of `load_latest` on `logdir/checkpoints`, if you have already read it. See
  /// `TrainingOptions::resume_from`. With no `logdir`, it may hold an earlier `Agent::checkpoint`.
  std::optional<LatestCheckpoint> resume_from{};

  /// In steps, or 0 for never. The learner then evaluates the policy, also at the end, and keeps
  /// the checkpoint with the best result as `logdir/best.safetensors`.
  std::int64_t eval_every = 0;
  std::int64_t eval_episodes = 10;
  /// Those episodes are truncated at this length, since an early policy may never end one.
  std::int64_t eval_episode_steps = 100'000;

  AgentHook on_start{};  ///< Called before the first rollout, once any checkpoint is restored.
  AgentHook after_update{};

  /// If a worker's environments take longer than this over a reset or a step, the run fails with an
  /// error that names the worker.
  std::chrono::nanoseconds step_deadline = std::chrono::minutes(5);
  /// The run also fails if one worker crashes more than this many times in a row. The count starts
  /// again when the worker finishes a rollout in which an episode ended.
  int max_failed_rollouts = 20;
  /// The job's name, the limit on all its workers' restarts, and so on. A restarted worker makes
  /// new environments, and its unfinished rollout and episodes are lost. Set the fields one by one,
  /// since assigning the whole struct loses these defaults.
  SupervisorOptions supervisor{.max_restarts = 100,
                               .backoff = std::chrono::milliseconds(1),
                               .max_backoff = std::chrono::milliseconds(20),
                               .name = "agent"};
};

/// A reinforcement-learning job. Rollout workers fill a queue with trajectories, and a learner
/// updates the weights from those and publishes them to the workers. The job resumes from the
/// newest checkpoint if there is one. Copies refer to the same job and may be used from any thread.
/// Dropping the last copy stops the job.
class Agent {
 public:
  /// The job trains the trainable variables of `graph`, and saves all its variables. It adds its
  /// own values to `graph`, in the scopes "agent" and "optimizer".
  Agent(const Parent& parent, const Graph& graph, Model model, EnvironmentSpec environment,
        AgentOptions options = {});

  /// Runs the job, and completes when the last checkpoint is written and the logs are flushed. It
  /// can be called only once. Cancelling it stops the workers at once, with no further checkpoint.
  /// If the environments have crashed more than once and finished no episode by the end, the job
  /// saves, and then fails with the last crash.
  template <CompletionFor<AgentStatus> Token = DefaultToken>
  auto async_run(Token&& token = {}) const {
    return detail::initiate<AgentStatus>(
        endpoint(), "run", [self = *this](auto& reply) { self.start_run(reply); },
        std::forward<Token>(token));
  }
  AgentStatus run() const;

  /// Makes `run` end normally, with a checkpoint. It waits for at most one more gradient step, and
  /// not for rollouts, an evaluation or the rest of an update.
  void request_stop() const noexcept;

  // These two block, and throw `Errc::invalid_argument` unless `run` has ended. They also work
  // after a run that failed, unless it failed to resume or its loss was not finite.

  /// What a saved checkpoint would hold now. It shares the agent's tensors. In a `Cluster`, only
  /// rank 0 has the replay buffer and the recent returns.
  Checkpoint checkpoint() const;
  /// Writes the policy to `logdir/model.onnx`, and that of `best.safetensors` to `best.onnx` if the
  /// job evaluates. See `export_model`. It does nothing with no `logdir`, or on a rank other than
  /// 0.
  void export_policies() const;

  /// `rl::evaluate` on the agent's present weights and environment, at any time. A hook must await
  /// `async_evaluate`, since `evaluate` blocks.
  Task<Evaluation> async_evaluate(EvaluationOptions options = {}) const;
  Evaluation evaluate(const EvaluationOptions& options = {}) const;

  /// The session that has the weights, for use in hooks and after the run.
  const Session& session() const noexcept;
  /// The job's writer, for hooks to log to. On rank N of a `Cluster`, other than 0, it writes the
  /// run `rank-N`. Throws `Errc::invalid_argument` if there is no `logdir`.
  const SummaryWriter& logs() const;

 private:
  std::shared_ptr<detail::Endpoint> endpoint() const;
  void start_run(detail::Reply<AgentStatus>& reply) const;

  std::shared_ptr<detail::Learner> learner_;
  Supervisor root_;  // Destroyed first, so that the workers stop before their state is destroyed.
};

/// Converts an agent's checkpoint to the present format, so that its policy acts as it did when it
/// was saved. An `Agent` does this as it resumes. Call it before you restore such a checkpoint
/// yourself. Throws `Errc::unsupported` for a format that is newer than this release, or that
/// needs other `GymnasiumOptions` than `spec` was made with.
Checkpoint migrate(Checkpoint checkpoint, const EnvironmentSpec& spec);

/// An agent's checkpoint with no record of episodes, for training on in another environment. The
/// old returns would count towards `mean_return` and `target_return` there.
Checkpoint without_episodes(Checkpoint checkpoint);

}  // namespace rl
}  // namespace troupe
