#pragma once

#include <string_view>

#include <troupe/rl/environment.hpp>

namespace troupe::detail {

/// Reads the first answer of gym_adapter.py. The result has no name and makes nothing.
rl::EnvironmentSpec spaces_described_by(std::string_view description);

}  // namespace troupe::detail
