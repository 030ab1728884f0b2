#pragma once

#include <caf/actor_system.hpp>

#include <troupe/runtime.hpp>

/// For programs that use CAF themselves. No other header includes this one. Link `troupe::caf`.
namespace troupe {

/// The runtime's actor system. Event-based actors and timers run on the runtime's threads, and the
/// actors that are still alive are killed when the runtime stops. Detached and blocking actors run
/// on CAF's own threads, outside the thread budget, and must end before the runtime stops. As with
/// any actor system, drop your actor handles before you destroy the runtime.
caf::actor_system& actor_system(const Runtime& runtime);

}  // namespace troupe
