#include "rl_task.hpp"

#include <fmt/core.h>

#include <bit>

namespace troupe::cli {
namespace {

std::string as_flag(std::string_view name) { return "--" + std::string(name); }

rl::EnvironmentSpec find_environment(const Runtime& runtime, const RlOptions& options,
                                     const rl::Settings& settings, bool is_watched) {
  const std::string& name = settings.text("env");
  if (name.starts_with(rl::python_prefix)) {
    throw UsageError(fmt::format(
        "the task {} is one that a Python program makes, so troupe rl cannot make it. {}", name,
        options.eval ? "Name a task with the same spaces, as in --env gym:ID"
                     : "Train on it from that program"));
  }
  const auto limit = is_watched ? options.max_episode_steps : std::nullopt;
  if (!name.starts_with(rl::gym_prefix)) {
    rl::EnvironmentSpec spec = rl::builtin(name);
    if (limit) spec.max_episode_steps = limit;
    return spec;
  }
  rl::GymnasiumOptions gym = settings.gymnasium_options();
  gym.python = options.python;
  gym.max_episode_steps = limit;
  gym.start_deadline = std::chrono::seconds(options.step_deadline);
  gym.renders = is_watched && !options.video.empty();
  return rl::gymnasium(runtime, name.substr(rl::gym_prefix.size()), gym);
}

}  // namespace

RlTask::RlTask(const Runtime& runtime, const RlOptions& options,
               const std::optional<Metadata>& saved, const Tensor& saved_network, Ranks ranks)
    : settings(options.settings, saved,
               {.evaluates = options.eval.has_value(),
                .spell = as_flag,
                .saved_network = saved_network}),
      environment(find_environment(runtime, options, settings, options.eval.has_value())) {
  // Each worker of a Gymnasium task is a process, and more of those than threads only slow it down.
  const auto threads = std::bit_floor(static_cast<unsigned>(ranks.count * ranks.threads));
  const bool has_processes = settings.text("env").starts_with(rl::gym_prefix);
  settings.complete(environment, has_processes ? static_cast<int>(threads) : 4, ranks.count);
}

rl::EnvironmentSpec environment_to_watch(const Runtime& runtime, const RlOptions& options,
                                         const rl::Settings& settings) {
  return find_environment(runtime, options, settings, true);
}

}  // namespace troupe::cli
