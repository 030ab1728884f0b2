#include "rl_eval.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include <troupe/log_directory.hpp>
#include <troupe/rl/video.hpp>

#include "job_runner.hpp"
#include "setup.hpp"

namespace troupe::cli {
namespace {

rl::EvaluationOptions evaluation_options(const RlOptions& options, const rl::Settings& settings,
                                         std::int64_t episodes) {
  rl::EvaluationOptions plan{.episodes = episodes,
                             .seed = settings.seed(),
                             .step_deadline = std::chrono::seconds(options.step_deadline),
                             .video = options.video};
  plan.longest_episode = std::max(plan.longest_episode, options.max_episode_steps.value_or(0));
  return plan;
}

}  // namespace

int evaluate_agent(const Runtime& runtime, const RlOptions& options) {
  require_one_rank(runtime, "troupe rl --eval");
  const Checkpoint checkpoint =
      errors_as_usage([&] { return find_checkpoint(runtime, *options.eval); });
  // Unlike a resumed run, an evaluation may use another seed, or another environment that has the
  // same spaces.
  for (const auto& [name, value] : options.settings) {
    if (name != "env" && name != "seed" && name != "env-arg" && name != "wrapper")
      throw UsageError("--" + name + " does not apply to --eval");
  }
  const RlTask task = errors_as_usage([&] {
    return RlTask(runtime, options, checkpoint.metadata, rl::saved_network(checkpoint), {1, 1});
  });
  const rl::Settings& settings = task.settings;
  const rl::EnvironmentSpec& spec = task.environment;
  const Graph graph;
  const rl::Model model = settings.model(graph);
  const Session session(runtime, graph, {.device = options.device});
  errors_as_usage([&] {
    session.variables().restore(graph.variables(), rl::migrate(checkpoint, spec).tensors);
  });

  Progress progress;
  rl::EvaluationOptions plan =
      evaluation_options(options, settings, options.episodes.value_or(100));
  plan.on_episode = [&, finished = 0.0](double total) mutable {
    progress.show("evaluating", ++finished / static_cast<double>(plan.episodes),
                  fmt::format("return {:.1f}", total));
  };
  const rl::Evaluation result = rl::evaluate(runtime, session, model, spec, plan);
  const std::vector<double>& returns = result.returns;
  const double mean = result.mean_return();
  const auto [least, most] = std::ranges::minmax(returns);
  const std::optional<double> target = target_return(options, spec);
  progress.say(fmt::format("evaluated step {} on {}", checkpoint.step, settings.text("env")));
  if (options.json) {
    print_json({{"episodes", returns.size()},
                {"env_steps", result.steps},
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

void try_video(const Runtime& runtime, const RlOptions& options, const rl::EnvironmentSpec& spec) {
  std::filesystem::path trial = options.video;
  trial.replace_filename(fmt::format(".{}-{}", ::getpid(), options.video.filename().string()));
  const std::shared_ptr<void> remove_trial(nullptr, [&](void*) {
    std::error_code ignored;
    std::filesystem::remove(trial, ignored);
  });
  const Supervisor team(runtime, {.max_restarts = 0, .name = "video"});
  team.start("recorder", [&](Worker self) -> Task<> {
    rl::VideoWriter video(self, trial, spec.frames_per_second);
    Tensor frame;
    if (spec.make) {
      const auto environment = spec.make(self);
      co_await environment->reset(0);
      frame = co_await environment->render();
    } else {
      const auto environments = spec.make_vector(self, 1);
      co_await environments->reset(0);
      frame = co_await environments->render();
    }
    co_await video.async_add(frame);
    co_await video.async_finish();
  });
  team.join();
}

void record_video(const Runtime& runtime, const RlOptions& options, const rl::Settings& settings,
                  const Session& session, const rl::Model& model, const rl::EnvironmentSpec& spec) {
  rl::EvaluationOptions plan = evaluation_options(options, settings, 1);
  plan.should_stop = JobRunner::has_stop_signal;
  try {
    rl::evaluate(runtime, session, model, spec, plan);
  } catch (const Error&) {
    if (!JobRunner::has_stop_signal()) throw;
  }
}

std::optional<double> target_return(const RlOptions& options, const rl::EnvironmentSpec& spec) {
  return options.target_return ? options.target_return : spec.reward_threshold;
}

std::string return_text(const std::optional<double>& mean) {
  return mean ? fmt::format("mean return {:.1f}", *mean) : "no finished episode";
}

}  // namespace troupe::cli
