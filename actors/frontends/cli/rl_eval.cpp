#include "rl_eval.hpp"

#include <fmt/core.h>

#include <atomic>
#include <nlohmann/json.hpp>
#include <numeric>

#include <troupe/checkpoint_directory.hpp>
#include <troupe/rl/collector.hpp>

#include "rl_settings.hpp"
#include "rl_tasks.hpp"
#include "setup.hpp"

namespace troupe::cli {
namespace {

/// An episode that takes more steps than this is taken to be endless.
constexpr std::int64_t longest_episode = 100'000;

struct Evaluation {
  std::vector<double> returns;
  std::int64_t steps = 0;
};

/// Runs `options.episodes` episodes. Throws if one of them, or one step, does not end.
Evaluation run_episodes(const Runtime& runtime, const rl::EnvironmentSpec& spec,
                        const rl::Policy& policy, std::uint64_t seed, const RlOptions& options,
                        Progress& progress) {
  Evaluation result;
  std::atomic last_step = runtime.now();
  const std::int64_t limit = std::max(longest_episode, options.max_episode_steps.value_or(0));
  const Supervisor supervisor(runtime, {.max_restarts = 0, .name = "evaluation"});
  supervisor.start("watchdog", [&](Worker self) -> Task<> {
    const std::chrono::seconds deadline(options.step_deadline);
    while (self.now() - last_step.load() < deadline)
      co_await self.async_sleep(deadline - (self.now() - last_step.load()));
    throw Error(Errc::deadline_exceeded,
                fmt::format("the environment has not answered for {} s", deadline.count()));
  });
  supervisor.start("player", [&](Worker self) -> Task<> {
    rl::Collector collector(self, spec, 1, seed);
    for (std::int64_t length = 0; std::ssize(result.returns) < options.episodes; ++result.steps) {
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
      result.returns.push_back(one.episodes[0].total_reward);
      progress.show(
          "evaluating",
          static_cast<double>(result.returns.size()) / static_cast<double>(options.episodes),
          fmt::format("return {:.1f}", result.returns.back()));
    }
    supervisor.request_stop();
  });
  supervisor.join();
  return result;
}

/// `path` is a checkpoint, a folder of checkpoints or a log directory.
Checkpoint find_checkpoint(const Runtime& runtime, const std::filesystem::path& path) {
  if (!std::filesystem::is_directory(path)) return read_checkpoint(path);
  const std::filesystem::path inner = path / "checkpoints";
  LatestCheckpoint latest =
      CheckpointDirectory(runtime, std::filesystem::is_directory(inner) ? inner : path)
          .load_latest();
  if (!latest.checkpoint) throw UsageError(path.string() + " holds no checkpoint");
  return std::move(*latest.checkpoint);
}

}  // namespace

int evaluate_agent(const Runtime& runtime, const RlOptions& options) {
  require_one_rank(runtime, "troupe rl --eval");
  Checkpoint checkpoint = errors_as_usage([&] { return find_checkpoint(runtime, *options.eval); });
  // Unlike a resumed run, an evaluation may use another seed, or another environment that has the
  // same spaces.
  for (const auto& [name, value] : options.settings) {
    if (name != "env" && name != "seed")
      throw UsageError("--" + name + " does not apply to --eval");
    checkpoint.metadata[name] = value;
  }
  const RlSettings settings(options.settings, checkpoint.metadata);
  const rl::EnvironmentSpec spec = find_environment(runtime, settings.text("env"), options);
  const Graph graph;
  const rl::Model model = rl::mlp(graph, spec, settings.network());
  const std::vector<Value> best{model.policy.mode()};
  const Session session(runtime, graph, {.device = options.device});
  errors_as_usage([&] {
    session.variables().restore(graph.variables(), rl::migrate(checkpoint, spec).tensors);
  });

  const rl::Policy policy = [&](const Tensor& observations) -> Task<Record> {
    return session.async_run({{model.observations, observations}}, best);
  };
  Progress progress;
  const auto [returns, steps] =
      run_episodes(runtime, spec, policy, settings.seed(), options, progress);

  const double mean =
      std::reduce(returns.begin(), returns.end()) / static_cast<double>(returns.size());
  const auto [least, most] = std::ranges::minmax(returns);
  const std::optional<double> target = target_return(options, spec);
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

}  // namespace troupe::cli
