#include "rl_tasks.hpp"

#include <fmt/core.h>

#include <troupe/rl/tasks.hpp>

#include "setup.hpp"

namespace troupe::cli {

rl::EnvironmentSpec find_environment(const Runtime& runtime, const std::string& name,
                                     const RlOptions& options) {
  return errors_as_usage([&] {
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

std::optional<double> target_return(const RlOptions& options, const rl::EnvironmentSpec& spec) {
  return options.target_return ? options.target_return : spec.reward_threshold;
}

std::string return_text(const std::optional<double>& mean) {
  return mean ? fmt::format("mean return {:.1f}", *mean) : "no finished episode";
}

}  // namespace troupe::cli
