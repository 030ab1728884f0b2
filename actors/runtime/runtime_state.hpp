#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include <troupe/runtime.hpp>

#include "actors/core/supervision/service.hpp"

namespace troupe::detail {

class ScopeGraph;

/// All that a `Runtime` owns.
struct RuntimeState {
  /// Makes the root of the tree, the actors that every runtime has, and the services' components.
  RuntimeState(std::shared_ptr<Scheduler> scheduler, std::shared_ptr<Clock> clock,
               const RuntimeOptions& options, std::string linked_modules);

  static RuntimeState& of(const Runtime& runtime) { return *runtime.state_; }
  /// A runtime on a scheduler that somebody else drives, as the test kit does.
  static Runtime hosted(std::shared_ptr<Scheduler> scheduler, std::shared_ptr<Clock> clock,
                        const RuntimeOptions& options = {});

  std::shared_ptr<void> threads;  ///< Releasing it retires the scheduler. Null if `hosted`.
  std::string threads_source = "host";
  std::string module_directory;  ///< As `load_module` takes it.
  std::shared_ptr<Host> host;
  std::shared_ptr<SupervisorActor> root;
  std::shared_ptr<Endpoint> sleep_service;
  std::shared_ptr<ScopeGraph> arrays;  ///< The root memory scope of the CPU.
  int max_array_ops;
  std::mutex gpu_arrays_mutex;
  /// The root scopes of the GPUs, by index.
  std::map<int, std::shared_ptr<ScopeGraph>> gpu_arrays;
  std::once_flag caf_opened;
  int launched_ranks = 1;  ///< It stays 1 if the ranks are independent.
  std::mutex joining;      ///< Held while the runtime joins a cluster.
};

}  // namespace troupe::detail
