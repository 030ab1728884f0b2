#include <fmt/core.h>

#include <boost/asio/use_future.hpp>
#include <mutex>
#include <nlohmann/json.hpp>

#include "crash_log.hpp"
#include "job_runner.hpp"
#include "rl_eval.hpp"
#include "rl_task.hpp"
#include "setup.hpp"

namespace troupe::cli {
namespace {

constexpr std::int64_t default_steps = 2'000'000;

template <class T>
nlohmann::ordered_json or_null(const std::optional<T>& value) {
  return value ? nlohmann::ordered_json(*value) : nullptr;
}

/// Runs the agent to its end or, after a stop signal, to the end of a gradient step. Then
/// exports its policy, and records it in `watched`, if there is one.
rl::AgentStatus run_agent(const Runtime& runtime, const Cluster& cluster, const RlOptions& command,
                          const RlTask& task, const std::optional<rl::EnvironmentSpec>& watched,
                          rl::AgentOptions options, JobRunner& runner, CrashLog& crashes) {
  const rl::Settings& settings = task.settings;
  Progress& progress = runner.progress();
  std::mutex progress_mutex;  // The learner's hooks and the supervisor's events both write to it.
  const std::string description =
      fmt::format("{} on {}: {} of {}, {}, seed {}", settings.text("algo"), settings.text("env"),
                  counted(options.workers, "worker"), counted(options.environments, "environment"),
                  describe_threads(runtime, cluster, options.device), options.seed);
  options.on_start = [&](const rl::AgentStatus& status) {
    const std::lock_guard lock(progress_mutex);
    runner.report_start(description, status.steps, status.skipped_checkpoints);
  };
  options.after_update =
      [&, last = static_cast<double>(options.max_steps)](const rl::AgentStatus& status) {
        const std::lock_guard lock(progress_mutex);
        progress.show(
            fmt::format("step {}", status.steps),
            std::min(1.0, static_cast<double>(status.steps) / last),
            fmt::format(
                "{}{}  {:.0f} steps/s", return_text(status.mean_return),
                status.eval_return ? fmt::format("  evaluated {:.1f}", *status.eval_return) : "",
                status.steps_per_second));
      };
  options.supervisor.on_event = [&](const TreeEvent& event) {
    const std::lock_guard lock(progress_mutex);
    if (event.kind != TreeEvent::Kind::restarted) return;
    const std::string heading = "restarting " + event.path;
    const std::string cause = Error::blame({}, event.error).message();
    if (cluster.rank() == 0) return crashes.show(progress, heading, cause);
    Progress own_progress;  // `progress` is silent on this rank.
    crashes.show(own_progress, fmt::format("rank {}: {}", cluster.rank(), heading), cause);
  };

  rl::AgentStatus status;
  runner.run([&] {
    const Graph graph({.seed = options.seed});
    const rl::Model model = settings.model(graph);
    const rl::Agent agent(runtime, graph, model, task.environment, std::move(options));
    std::future<rl::AgentStatus> result = agent.async_run(boost::asio::use_future);
    // A hook cannot watch for the signal, since a slow environment may keep every update waiting.
    while (result.wait_for(std::chrono::milliseconds(50)) != std::future_status::ready) {
      if (JobRunner::has_stop_signal()) agent.request_stop();
    }
    status = result.get();
    agent.export_policies();
    if (watched && !JobRunner::has_stop_signal())
      record_video(runtime, command, settings, agent.session(), model, *watched);
  });
  return status;
}

/// A collective that gives every rank the ONNX network that rank 0's checkpoint keeps, if any.
Tensor network_of_first_rank(const Cluster& cluster, const Checkpoint* checkpoint) {
  const Tensor own = checkpoint != nullptr ? rl::saved_network(*checkpoint) : Tensor();
  const Tensor given = cluster.broadcast(own ? own : Tensor::full({u8, {0}}, 0), 0);
  return given.size() > 0 ? given : Tensor();
}

int train_agent(const RlOptions& options, const Runtime& runtime, const Cluster& cluster,
                CrashLog& crashes) {
  if (options.episodes && options.eval_every == 0)
    throw UsageError("--episodes requires --eval or --eval-every");
  if (options.max_episode_steps && options.video.empty() && options.eval_every == 0)
    throw UsageError("--max-episode-steps requires --eval, --eval-every or --video");
  // The ranks' machines may differ, and their defaults must not.
  const int threads =
      errors_as_usage([&] { return cluster.broadcast(scalar(runtime.threads()), 0).item<int>(); });
  std::optional<RlTask> task;
  std::optional<rl::EnvironmentSpec> watched;
  JobRunner runner(
      runtime, cluster, options.logdir, "rl",
      [&](const std::optional<Metadata>& saved, const Checkpoint* checkpoint) {
        const Tensor network = saved ? network_of_first_rank(cluster, checkpoint) : Tensor();
        task.emplace(runtime, options, saved, network, RlTask::Ranks{cluster.size(), threads});
        if (options.video.empty() || cluster.rank() != 0) return;
        watched = environment_to_watch(runtime, options, task->settings);
        try_video(runtime, options, *watched);
      });
  const std::filesystem::path& logdir = runner.directory().path();
  const std::optional<double> target = target_return(options, task->environment);

  rl::AgentOptions agent = task->settings.agent(options.steps.value_or(default_steps));
  // --steps alone runs every step, whatever the task's own target.
  if (options.target_return || !options.steps) agent.target_return = target;
  agent.device = options.device;
  agent.logdir = logdir;
  agent.resume_from = runner.directory().take_checkpoint();
  agent.checkpoint_every = options.checkpoint_every;
  agent.eval_every = options.eval_every;
  agent.eval_episodes = options.episodes.value_or(agent.eval_episodes);
  agent.eval_episode_steps = options.max_episode_steps.value_or(agent.eval_episode_steps);
  agent.step_deadline = std::chrono::seconds(options.step_deadline);

  const auto start = runtime.now();
  const rl::AgentStatus result =
      run_agent(runtime, cluster, options, *task, watched, std::move(agent), runner, crashes);
  const std::chrono::duration<double> elapsed = runtime.now() - start;
  // `result.solved` would be false in that case, since the agent was given no target.
  const bool is_solved = target && result.episodes >= 100 && result.mean_return >= target;
  if (result.best_eval_return) {
    runner.progress().say(fmt::format("best evaluation: {}, kept in {} and best.onnx",
                                      return_text(result.best_eval_return),
                                      (logdir / "best.safetensors").string()));
  }
  if (result.restarts > 0)
    runner.progress().say(counted(result.restarts, "worker restart") + " in all");

  const int status = runner.finish(result.steps);
  if (cluster.rank() != 0) return status;
  if (options.json) {
    print_json({{"env_steps", result.steps},
                {"mean_return", or_null(result.mean_return)},
                {"eval_return", or_null(result.eval_return)},
                {"best_eval_return", or_null(result.best_eval_return)},
                {"solved", is_solved},
                {"seconds", elapsed.count()},
                {"steps_per_second", result.steps_per_second},
                {"restarts", result.restarts},
                {"episodes", result.episodes},
                {"max_lag", result.max_lag},
                {"dropped", result.dropped},
                {"resumed_from_step", result.resumed_from_step},
                {"ranks", cluster.size()},
                {"logdir", logdir.string()}});
  } else {
    print_result(fmt::format("{}{} after {} steps, in {:.1f} s", is_solved ? "solved: " : "",
                             return_text(result.mean_return), result.steps, elapsed.count()));
  }
  return status;
}

}  // namespace

int run_rl(const RlOptions& options) {
  CrashLog crashes;
  try {
    return on_all_ranks(options, [&](const Runtime& runtime, const Cluster& cluster) {
      return options.eval ? evaluate_agent(runtime, options)
                          : train_agent(options, runtime, cluster, crashes);
    });
  } catch (const UsageError& error) {
    throw UsageError(crashes.show_fatal(error.what()));
  } catch (const Error& error) {
    throw std::runtime_error(crashes.show_fatal(error.what()));
  }
}

}  // namespace troupe::cli
