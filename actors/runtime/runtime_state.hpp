#pragma once

#include <memory>
#include <mutex>
#include <string>

#include <troupe/supervisor.hpp>

#include "actors/core/actor/actor.hpp"
#include "actors/runtime/budget.hpp"

namespace troupe::detail {

class ScopeGraph;

struct RuntimeState {
  std::shared_ptr<void> threads;  ///< Letting go of it retires the scheduler. Null on a stage.
  std::string threads_source;
  std::shared_ptr<Host> host;
  std::shared_ptr<SupervisorActor> root;
  std::shared_ptr<Endpoint> sleep_service;
  std::shared_ptr<ScopeGraph> arrays;  ///< The root scope of the CPU.
  int max_array_ops = 0;
  std::mutex gpu_arrays_mutex;
  std::map<int, std::shared_ptr<ScopeGraph>> gpu_arrays;  ///< The same, for each GPU that has one.
  std::once_flag caf_opened;
  int launched_ranks = 1;  ///< 1 also if they are independent.
  std::mutex joining;
};

struct RuntimeAccess {
  static RuntimeState& parts(const Runtime& runtime) { return *runtime.parts_; }
  static const std::shared_ptr<Host>& host(const Runtime& runtime) { return runtime.parts_->host; }
  static std::shared_ptr<Host> host(const Worker& worker) {
    return static_cast<Actor&>(*worker.endpoint()).host();
  }
  static std::shared_ptr<Host> host(const Parent& parent);
  static std::shared_ptr<SupervisorActor> actor(const Parent& parent) { return parent.actor_; }

  /// A runtime with no threads of its own.
  static Runtime hosted(std::shared_ptr<Scheduler> scheduler, std::shared_ptr<Clock> clock,
                        const RuntimeOptions& options = {});
  /// A supervisor that its handles own. Its parent stops it and hears its events, but neither
  /// restarts it nor counts its workers and failures in a `join`.
  static Supervisor owned_supervisor(const Parent& parent, SupervisorOptions options);
};

}  // namespace troupe::detail
