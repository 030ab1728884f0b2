#pragma once

#include <troupe/rl/agent.hpp>

#include "options.hpp"

// The tables behind the settings of `troupe rl`: its algorithms, and each flag's default.
namespace troupe::cli {

class RlSettings;

/// A value of --algo.
struct AlgorithmChoice {
  std::string_view name;
  rl::Heads heads;
  int all_environments;  ///< Divided by the number of workers, this is the default of --envs.
  bool takes_batch;
  rl::Algorithm (*make)(const RlSettings&);
};

std::span<const AlgorithmChoice> rl_algorithms();

/// A flag that has no default for an algorithm does not apply to it. With no `model`, the result
/// has the defaults of all models.
Settings rl_defaults(std::string_view task, std::string_view algorithm, std::string_view model);

}  // namespace troupe::cli
