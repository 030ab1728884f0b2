#include <fmt/core.h>

#include <boost/asio/use_future.hpp>
#include <mutex>
#include <nlohmann/json.hpp>
#include <numeric>

#include <troupe/checkpoint_directory.hpp>
#include <troupe/rl/collector.hpp>
#include <troupe/rl/tasks.hpp>

#include "crash_log.hpp"
#include "rl_settings.hpp"
#include "setup.hpp"

namespace troupe::cli {
namespace {

constexpr std::int64_t default_steps = 2'000'000;
/// An evaluated episode that takes more steps is taken to be endless.
constexpr std::int64_t longest_episode = 100'000;

rl::EnvironmentSpec find_environment(const Runtime& runtime, const std::string& name,
                                     const RlOptions& options) {
  return from_input([&] {
    if (name.starts_with(gym_prefix)) {
      return rl::gymnasium(runtime, name.substr(gym_prefix.size()),
                           {.python = options.python,
                            .max_episode_steps = options.max_episode_steps,
                            .start_deadline = std::chrono::seconds(options.step_deadline)});
    }
    rl::EnvironmentSpec spec = rl::builtin(name);
    if (options.max_episode_steps) spec.max_episode_steps = options.max_episode_steps;
    return spec;
  });
}

template <class T>
nlohmann::ordered_json or_null(const std::optional<T>& value) {
  return value ? nlohmann::ordered_json(*value) : nullptr;
}

std::string return_text(const std::optional<double>& mean) {
  return mean ? fmt::format("mean return {:.1f}", *mean) : "no finished episode";
}

struct Evaluation {
  std::vector<double> returns;
  std::int64_t steps = 0;
};

/// Plays `options.episodes` episodes. Throws if one of them, or one step, does not end.
Evaluation play(const Runtime& runtime, const rl::EnvironmentSpec& spec, const rl::Policy& policy,
                std::uint64_t seed, const RlOptions& options, Progress& progress) {
  Evaluation played;
  std::atomic last_step = runtime.now();
  const std::int64_t limit = std::max(longest_episode, options.max_episode_steps.value_or(0));
  const Supervisor team(runtime, {.max_restarts = 0, .name = "evaluation"});
  team.start("watchdog", [&](Worker self) -> Task<> {
    const std::chrono::seconds deadline(options.step_deadline);
    while (self.now() - last_step.load() < deadline)
      co_await self.async_sleep(deadline - (self.now() - last_step.load()));
    throw Error(Errc::deadline_exceeded,
                fmt::format("the environment has not answered for {} s", deadline.count()));
  });
  team.start("player", [&](Worker self) -> Task<> {
    rl::Collector collector(self, spec, 1, seed);
    for (std::int64_t length = 0; std::ssize(played.returns) < options.episodes; ++played.steps) {
      if (length++ == limit) {
        throw Error(Errc::failed,
                    fmt::format("an episode has not ended after {} steps. Give the task a time "
                                "limit with --max-episode-steps N",
                                limit));
      }
      const rl::Trajectory one = co_await collector.async_collect(1, policy);
      last_step = self.now();
      if (one.episodes.empty()) continue;
      length = 0;
      played.returns.push_back(one.episodes[0].total_reward);
      progress.show(
          "evaluating",
          static_cast<double>(played.returns.size()) / static_cast<double>(options.episodes),
          fmt::format("return {:.1f}", played.returns.back()));
    }
    team.request_stop();
  });
  team.join();
  return played;
}

/// Plays the most likely actions of the checkpoint's policy.
int evaluate(const Runtime& runtime, const RlOptions& options) {
  require_one_rank(runtime, "troupe rl --eval");
  Checkpoint checkpoint = from_input([&] {
    if (!std::filesystem::is_directory(*options.eval)) return read_checkpoint(*options.eval);
    const auto inner = *options.eval / "checkpoints";
    const auto latest =
        CheckpointDirectory(runtime, std::filesystem::is_directory(inner) ? inner : *options.eval)
            .load_latest();
    if (!latest.checkpoint) throw UsageError(options.eval->string() + " holds no checkpoint");
    return *latest.checkpoint;
  });
  // Unlike a resume, this may be on other episodes, or in another environment of the same spaces.
  for (const auto& [name, value] : options.settings) {
    if (name != "env" && name != "seed")
      throw UsageError("--" + name + " does not apply to --eval");
    checkpoint.metadata[name] = value;
  }
  const RlSettings settings(options.settings, checkpoint);
  const rl::EnvironmentSpec spec = find_environment(runtime, settings.text("env"), options);
  const Graph graph;
  const rl::Model model = rl::mlp(graph, spec, settings.network());
  const std::vector<Value> best{model.policy.mode()};
  const Session session(runtime, graph, {.device = options.device});
  from_input([&] {
    session.variables().restore(graph.variables(), rl::migrate(checkpoint, spec).tensors);
  });

  const rl::Policy policy = [&](const Tensor& observations) -> Task<Record> {
    return session.async_run({{model.observations, observations}}, best);
  };
  Progress progress;
  const auto [returns, steps] = play(runtime, spec, policy, settings.seed(), options, progress);

  const double mean =
      std::reduce(returns.begin(), returns.end()) / static_cast<double>(returns.size());
  const auto [least, most] = std::ranges::minmax(returns);
  const std::optional<double> target =
      options.target_return ? options.target_return : spec.reward_threshold;
  progress.say(fmt::format("evaluated step {} on {}", checkpoint.step, settings.text("env")));
  if (options.json) {
    print_json({{"episodes", returns.size()},
                {"env_steps", steps},
                {"mean_return", mean},
                {"min_return", least},
                {"max_return", most},
                {"solved", target && mean >= *target}});
  } else {
    print_result(fmt::format("{} ({:.1f} to {:.1f}) over {} episodes", return_text(mean), least,
                             most, returns.size()));
  }
  return done;
}

/// Runs to the end or, once `signal` is not 0, to the end of the update. Whatever goes wrong before
/// the first rollout is a `UsageError`.
rl::AgentStatus run_agent(const Runtime& runtime, const Cluster& cluster,
                          const RlSettings& settings, const rl::EnvironmentSpec& spec,
                          rl::AgentOptions options, Progress& progress, CrashLog& crashes,
                          const std::atomic<int>& signal) {
  std::mutex progress_mutex;  // The learner and the supervisor both speak.
  bool has_started = false;
  const std::string description =
      fmt::format("{} on {}: {} of {}, {}, seed {}", settings.text("algo"), settings.text("env"),
                  counted(options.workers, "worker"), counted(options.environments, "environment"),
                  describe_threads(runtime, cluster, options.device), options.seed);
  options.on_start = [&](const rl::AgentStatus& status) {
    const std::lock_guard lock(progress_mutex);
    for (const Error& error : status.skipped_checkpoints)
      progress.say("skipping a checkpoint: " + error.message());
    progress.say("training " + description);
    if (status.steps > 0) progress.say(fmt::format("resuming from step {}", status.steps));
    has_started = true;
  };
  options.after_update =
      [&, last = static_cast<double>(options.max_steps)](const rl::AgentStatus& status) {
        const std::lock_guard lock(progress_mutex);
        progress.show(fmt::format("step {}", status.steps),
                      std::min(1.0, static_cast<double>(status.steps) / last),
                      fmt::format("{}  {:.0f} steps/s", return_text(status.mean_return),
                                  status.steps_per_second));
      };
  options.supervisor.on_event = [&](const TreeEvent& event) {
    const std::lock_guard lock(progress_mutex);
    if (event.kind != TreeEvent::Kind::restarted) return;
    const std::string heading = "restarting " + event.path;
    const std::string cause = Error::blame({}, event.error).message();
    if (cluster.rank() == 0) return crashes.show(progress, heading, cause);
    Progress aloud;
    crashes.show(aloud, fmt::format("rank {}: {}", cluster.rank(), heading), cause);
  };

  try {
    const Graph graph({.seed = options.seed});
    const rl::Model model = rl::mlp(graph, spec, settings.network());
    const rl::Agent agent(runtime, graph, model, spec, options);
    std::future<rl::AgentStatus> result = agent.async_run(boost::asio::use_future);
    while (result.wait_for(std::chrono::milliseconds(50)) != std::future_status::ready) {
      if (signal != 0) agent.request_stop();
    }
    rl::AgentStatus status = result.get();
    if (cluster.rank() == 0)
      export_model(options.logdir, graph, agent.session(), rl::policy_signature(model, spec));
    return status;
  } catch (const Error& error) {
    if (has_started) throw;
    refuse_to_start(error);
  }
}

int train_agent(const RlOptions& options, const Runtime& runtime, const Cluster& cluster,
                CrashLog& crashes) {
  const std::filesystem::path chosen = path_of_first_rank(cluster, [&] { return options.logdir; });
  const auto read_settings = [&] {
    LatestCheckpoint latest;
    if (!chosen.empty())
      latest = CheckpointDirectory(runtime, chosen / "checkpoints").load_latest();
    return RlSettings(options.settings, latest.checkpoint, cluster.size());
  };
  const RlSettings settings = from_input(read_settings);
  const rl::EnvironmentSpec spec = find_environment(runtime, settings.text("env"), options);
  const std::atomic<int>& signal = catch_stop_signals();
  const std::filesystem::path logdir =
      path_of_first_rank(cluster, [&] { return prepare_log_directory(chosen, "rl"); });
  const LogDirectoryLock lock = lock_log_directory(runtime, cluster, logdir);
  from_input(read_settings);  // A job with others may have come and gone before the lock was taken.
  const std::optional<double> target =
      options.target_return ? options.target_return : spec.reward_threshold;

  rl::AgentOptions agent = settings.agent();
  agent.max_steps = options.steps.value_or(default_steps);
  if (options.target_return || !options.steps) agent.target_return = target;
  agent.device = options.device;
  agent.logdir = logdir;
  agent.checkpoint_every = options.checkpoint_every;
  agent.step_deadline = std::chrono::seconds(options.step_deadline);

  Progress progress(cluster.rank() != 0);
  progress.say("logging to " + shell_path(logdir));
  const auto start = runtime.now();
  const rl::AgentStatus result =
      run_agent(runtime, cluster, settings, spec, std::move(agent), progress, crashes, signal);
  const std::chrono::duration<double> elapsed = runtime.now() - start;
  const bool is_solved = target && result.episodes >= 100 && result.mean_return >= target;
  if (result.restarts > 0) progress.say(counted(result.restarts, "worker restart") + " in all");

  const int status =
      say_goodbye(progress, logdir, result.steps, signal_of_any_rank(cluster, signal));
  if (cluster.rank() != 0) return status;
  if (options.json) {
    print_json({{"env_steps", result.steps},
                {"mean_return", or_null(result.mean_return)},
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

int reinforce(const RlOptions& options) {
  CrashLog crashes;
  try {
    return on_all_ranks(options, [&](const Runtime& runtime, const Cluster& cluster) {
      return options.eval ? evaluate(runtime, options)
                          : train_agent(options, runtime, cluster, crashes);
    });
  } catch (const UsageError& error) {
    throw UsageError(crashes.conclude(error.what()));
  } catch (const Error& error) {
    throw std::runtime_error(crashes.conclude(error.what()));
  }
}

}  // namespace troupe::cli
