#pragma once

#include <troupe/rl/agent.hpp>

#include "actors/net/message.hpp"

namespace troupe::detail {

/// What only the learner's rank knows of `status`.
Cargo cargo_of(const rl::AgentStatus& status);
/// Sets those fields.
void take_progress(const Cargo& cargo, rl::AgentStatus& status);

}  // namespace troupe::detail
