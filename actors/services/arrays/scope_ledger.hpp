#pragma once

#include <memory>
#include <optional>

#include <troupe/memory_scope.hpp>

#include "actors/core/actor/actor.hpp"
#include "engine/memory/ledger.hpp"

namespace troupe::detail {

/// The ledger of `scope`, if that is one of `device`, and else the device's root. Throws if the
/// scope is of another runtime.
std::shared_ptr<Ledger> ledger_of(const std::optional<MemoryScope>& scope, Host& host,
                                  Device device);

}  // namespace troupe::detail
