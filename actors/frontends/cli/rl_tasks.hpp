#pragma once

#include <optional>
#include <string>

#include <troupe/rl/environment.hpp>
#include <troupe/runtime.hpp>

#include "options.hpp"

// What training and evaluating an agent both need to know of its task.
namespace troupe::cli {

/// The environment that `--env` names. Throws `UsageError` if it cannot be made.
rl::EnvironmentSpec find_environment(const Runtime& runtime, const std::string& name,
                                     const RlOptions& options);
/// The mean return at which the task counts as solved, if one is known.
std::optional<double> target_return(const RlOptions& options, const rl::EnvironmentSpec& spec);
/// Such as "mean return 475.0".
std::string return_text(const std::optional<double>& mean);

}  // namespace troupe::cli
