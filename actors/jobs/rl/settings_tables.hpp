#pragma once

#include <troupe/rl/settings.hpp>

// The tables behind `rl::Settings`: the algorithms, and each setting's default.
namespace troupe::detail {

/// A value of the setting "algo".
struct AlgorithmChoice {
  std::string_view name;
  rl::Heads heads;
  int all_environments;  ///< Divided by the number of workers, this is the default of "envs".
  bool takes_batch;
  rl::Algorithm (*make)(const rl::Settings&);
};

std::span<const AlgorithmChoice> algorithm_choices();

/// A setting that has no default for an algorithm does not apply to it. With no `model`, the result
/// has the defaults of all models.
Metadata default_settings(std::string_view task, std::string_view algorithm,
                          std::string_view model);

std::optional<int> count_if_set(const rl::Settings& settings, std::string_view name);

}  // namespace troupe::detail
