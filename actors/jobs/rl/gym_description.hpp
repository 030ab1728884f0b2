#pragma once

#include <string_view>

#include <troupe/rl/environment.hpp>

// Readers of the Python adapter's answers, whose formats troupe_gym/serve.py gives.
namespace troupe::detail {

/// The answer to a reset. The result has no name, and no function to make environments.
rl::EnvironmentSpec spaces_described_by(std::string_view description);
/// The answer to a step.
rl::InfoTotals infos_described_by(std::string_view description);
/// The answer to a render.
Tensor frame_described_by(std::string_view description);

}  // namespace troupe::detail
