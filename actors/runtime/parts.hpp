#pragma once

#include <memory>
#include <utility>

#include <troupe/runtime.hpp>

#include "actors/runtime/budget.hpp"
#include "actors/runtime/root.hpp"

namespace troupe::detail {

struct RuntimeParts {
  std::shared_ptr<PoolOwner> pool;  ///< Null on another host.
  std::string threads_source;
  std::shared_ptr<Root> root;
  std::shared_ptr<Endpoint> alarms;
};

struct RuntimeAccess {
  static const RuntimeParts& parts(const Runtime& runtime) { return *runtime.parts_; }
  /// A runtime with no threads of its own.
  static Runtime hosted(std::shared_ptr<Scheduler> scheduler, std::shared_ptr<Clock> clock);
};

/// Makes a service under the runtime's root, and returns the pointer that its handles share. When
/// the last of those goes, the service is stopped.
template <class S, class... Arguments>
std::shared_ptr<S> launch(const Runtime& runtime, Arguments&&... arguments) {
  const std::shared_ptr<Root>& root = RuntimeAccess::parts(runtime).root;
  auto service = std::make_shared<S>(root->host(), std::forward<Arguments>(arguments)...);
  send(*root, Root::Adopt{service});
  struct Lease {
    Lease(std::shared_ptr<Root> parent, std::shared_ptr<S> child)
        : root(std::move(parent)), service(std::move(child)) {}
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease() {
      if constexpr (requires { service->on_last_handle(); }) service->on_last_handle();
      root->dismiss(service);
    }
    std::shared_ptr<Root> root;
    std::shared_ptr<S> service;
  };
  return {std::make_shared<Lease>(root, service), service.get()};
}

}  // namespace troupe::detail
