#pragma once

#include <string_view>

#include <troupe/rl/environment.hpp>

namespace troupe::detail {

/// Reads the first answer of gym_adapter.py. The result has its spaces and its reward threshold,
/// but no name and no function to make environments.
rl::EnvironmentSpec spaces_described_by(std::string_view description);

}  // namespace troupe::detail
