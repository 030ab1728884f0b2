#pragma once

#include <troupe/rl/agent.hpp>

#include "actors/net/message.hpp"

// How the learner's rank sends its final status to the other ranks.
namespace troupe::detail {

/// The fields of `status` that only the learner's rank knows.
Payload payload_of(const rl::AgentStatus& status);
/// Sets those fields of `status`, and leaves the others as they are.
void update_status(const Payload& payload, rl::AgentStatus& status);

}  // namespace troupe::detail
