#pragma once

#include <troupe/rl/agent.hpp>

#include "actors/net/message.hpp"

namespace troupe::detail {

/// What only the learner's rank knows of `status`.
Payload payload_of(const rl::AgentStatus& status);
/// Sets those fields.
void take_progress(const Payload& payload, rl::AgentStatus& status);

}  // namespace troupe::detail
