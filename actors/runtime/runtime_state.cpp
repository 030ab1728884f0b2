#include "actors/runtime/runtime_state.hpp"

#include <dlfcn.h>

#include "actors/core/supervision/sleep_service.hpp"
#include "actors/core/supervision/supervisor_actor.hpp"
#include "actors/net/membership.hpp"
#include "actors/runtime/budget.hpp"
#include "actors/runtime/modules.hpp"
#include "actors/services/arrays/scope_graph.hpp"
#include "actors/services/checkpoints/remote_checkpoints.hpp"
#include "actors/services/device/gpus.hpp"
#include "actors/services/summary/log_locks.hpp"
#include "actors/services/summary/log_store.hpp"
#include "io/events/event_directories.hpp"

namespace troupe::detail {
namespace {

const device::Driver& load_cuda(const std::string& module_directory) {
  // Look for the driver first, which costs a thousandth of what loading the module and cuBLAS does.
  if (::dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL) == nullptr)
    fail(Errc::unavailable, "this machine has no NVIDIA driver ({})", ::dlerror());
  constexpr Module cuda{"cuda", "troupe_cuda_driver", "GPUs need troupe's CUDA module",
                        "the CUDA toolkit, with cuDNN 9,", false};
  return *reinterpret_cast<device::FindDriver*>(load_module(cuda, module_directory))();
}

}  // namespace

RuntimeState::RuntimeState(std::shared_ptr<Scheduler> scheduler, std::shared_ptr<Clock> clock,
                           const RuntimeOptions& options, std::string linked_modules)
    : module_directory(std::move(linked_modules)), max_array_ops(options.max_array_ops) {
  if (max_array_ops < 1) fail(Errc::invalid_argument, "max_array_ops must be at least 1");
  host = std::make_shared<Host>(std::move(scheduler), std::move(clock), choose_isa());
  root = std::make_shared<SupervisorActor>(Place(host),
                                           SupervisorOptions{.on_event = options.on_event}, true);

  const Membership& membership = host->add_component<Membership>();
  root->on_subtree_failure = [&membership](const std::exception_ptr& error) {
    membership.stop_job(error);
  };
  host->add_component<Gpus>(
      root, options.allow_tf32,
      [directory = module_directory]() -> const device::Driver& { return load_cuda(directory); });
  host->add_component<LogLocks>();
  host->add_component<LogDirectories>();
  host->add_component<EventDirectories>();
  host->add_component<CheckpointSavers>();

  host->sleep_service = sleep_service = make_service<SleepService>(Place(root, "clock"));
  arrays = ScopeGraph::make_root(make_service<ArrayEngine>(Place(root, "arrays"), max_array_ops));
}

Runtime RuntimeState::hosted(std::shared_ptr<Scheduler> scheduler, std::shared_ptr<Clock> clock,
                             const RuntimeOptions& options) {
  return Runtime(
      std::make_unique<RuntimeState>(std::move(scheduler), std::move(clock), options, ""));
}

}  // namespace troupe::detail
