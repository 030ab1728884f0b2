#pragma once

#include <caf/actor_system.hpp>

#include <troupe/runtime.hpp>

/// For programs that use CAF themselves. No other header includes this one. Link `troupe::caf`.
namespace troupe {

/// The runtime's actor system. Its event-based actors and its timers run on the runtime's threads,
/// and those still alive are killed when the runtime stops. Detached and blocking actors have
/// CAF's own threads, outside the budget, and must have ended by then. As with any actor system,
/// drop your actor handles before the runtime.
caf::actor_system& actor_system(const Runtime& runtime);

}  // namespace troupe
