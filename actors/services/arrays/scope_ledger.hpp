#pragma once

#include <memory>
#include <optional>

#include <troupe/memory_scope.hpp>

#include "actors/core/actor/actor.hpp"
#include "engine/memory/ledger.hpp"

namespace troupe::detail {

/// Returns the ledger of `scope` if that is a scope of `device`, and otherwise the device's root
/// ledger. Throws if the scope belongs to another runtime.
std::shared_ptr<Ledger> ledger_of(const std::optional<MemoryScope>& scope, Host& host,
                                  Device device);

}  // namespace troupe::detail
