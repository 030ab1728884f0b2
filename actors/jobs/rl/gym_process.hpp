#pragma once

#include <troupe/rl/gym_connection.hpp>
#include <troupe/rl/tasks.hpp>

namespace troupe::detail {

/// Each connection starts a process of `options.python`, which must be set, to make `id`.
GymConnector gym_processes(const std::string& id, const rl::GymnasiumOptions& options);

}  // namespace troupe::detail
