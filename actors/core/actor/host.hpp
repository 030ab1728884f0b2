#pragma once

#include <algorithm>
#include <memory>
#include <typeindex>
#include <utility>
#include <vector>

#include "actors/core/actor/caf_adapter.hpp"
#include "actors/core/actor/tracer.hpp"
#include "actors/core/scheduler/scheduler.hpp"
#include "actors/core/scheduler/unheard.hpp"
#include "engine/memory/ledger.hpp"
#include "engine/tensor/fail.hpp"
#include "kernels/cpu/cpu.hpp"

namespace troupe::detail {

/// What all the actors of one runtime share: its scheduler, clock, memory ledger and CAF system.
/// Each actor keeps the host alive.
///
/// A service that needs state for the whole runtime, such as the table of open GPUs, keeps it here
/// as a component, which is found by its type. The runtime adds the components, so the core need
/// not know those types.
class Host {
 public:
  Host(std::shared_ptr<Scheduler> runs_on, std::shared_ptr<Clock> time_source,
       kernels::Isa kernel_isa)
      : scheduler(std::move(runs_on)),
        clock(std::move(time_source)),
        isa(kernel_isa),
        tracer(*scheduler, *clock),
        system(*scheduler, *clock) {}

  /// Call it only while the runtime is being constructed, so that `component` needs no lock.
  template <class T, class... Arguments>
  T& add_component(Arguments&&... arguments) {
    const auto made = std::make_shared<T>(std::forward<Arguments>(arguments)...);
    components_.push_back({typeid(T), made});
    return *made;
  }

  /// The component of type `T`. It may be called from any thread, and allocates nothing.
  template <class T>
  T& component() const {
    const auto found = std::ranges::find(components_, std::type_index(typeid(T)), &Component::type);
    if (found == components_.end())
      fail(Errc::failed, "the runtime has no component {}", typeid(T).name());
    return *static_cast<T*>(found->object.get());
  }

  std::shared_ptr<Scheduler> scheduler;
  std::shared_ptr<Clock> clock;
  kernels::Isa isa;
  std::shared_ptr<Ledger> memory = std::make_shared<Ledger>(Device::cpu());
  /// Set once. The service exists for as long as any worker can start.
  std::weak_ptr<Endpoint> sleep_service;
  std::shared_ptr<UnheardFailures> unheard = std::make_shared<UnheardFailures>(clock);
  Tracer tracer;
  ActorSystem system;

 private:
  struct Component {
    std::type_index type;
    std::shared_ptr<void> object;
  };

  std::vector<Component> components_;
};

}  // namespace troupe::detail
