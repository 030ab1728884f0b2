#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>
#include <pthread.h>

#include <cstdlib>
#include <mutex>
#include <set>

#include <troupe/memory_scope.hpp>
#include <troupe/runtime.hpp>

#include "bindings.hpp"
#include "call.hpp"
#include "device.hpp"
#include "gil.hpp"

namespace troupe::python {
namespace {

/// The runtimes that this process has started. Python does not destroy every object when it exits,
/// such as those of daemon threads, so some runtimes must be stopped without their destructors.
struct LiveRuntimes {
  std::mutex mutex;
  std::set<const Runtime*> all;
};
// A forked child gets a new one, since the mutex may have been locked at the fork.
LiveRuntimes* live_runtimes = nullptr;

void forget_runtimes() { live_runtimes = new LiveRuntimes; }

/// Fails only if memory has run out, when there is nothing better to do than to go on.
void stop_quietly(const Runtime& runtime) noexcept try {
  runtime.stop();
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
}

/// Runs when Python has finalized, and so after every `atexit` handler and `__del__` that may log.
void stop_runtimes() {
  const std::lock_guard lock(live_runtimes->mutex);
  for (const Runtime* runtime : live_runtimes->all) stop_quietly(*runtime);
}

std::shared_ptr<Runtime> start_runtime(int threads, bool allow_tf32) {
  // Python's object is the only owner, so this is called with the GIL.
  const auto destroy = [live = live_runtimes](Runtime* runtime) {
    const WithoutGil released;
    if (live == live_runtimes) {
      stop_quietly(*runtime);  // While it is listed, so that the exit waits for its logs.
      const std::lock_guard lock(live->mutex);
      live->all.erase(runtime);
    }
    delete runtime;
  };
  // Python has no `Cluster`, so each rank of a launch works alone.
  const std::shared_ptr<Runtime> runtime(
      new Runtime({.threads = threads, .allow_tf32 = allow_tf32, .independent = true}), destroy);
  const std::lock_guard lock(live_runtimes->mutex);
  live_runtimes->all.insert(runtime.get());
  return runtime;
}

void bind_snapshot(nb::module_& module) {
  const auto text = [](const ActorSnapshot& self) {
    std::string lines = to_string(self);
    lines.pop_back();
    return lines;
  };
  nb::class_<ActorSnapshot>(module, "ActorSnapshot",
                            "The state of an actor and of those below it. It prints as a tree.")
      .def_ro("path", &ActorSnapshot::path, "Empty for the runtime.")
      .def_ro("kind", &ActorSnapshot::kind, R"(Such as "supervisor", "session" or "writer".)")
      .def_prop_ro(
          "state", [](const ActorSnapshot& self) { return to_string(self.state); },
          R"("idle", "running", "waiting", "restarting" or "stopping".)")
      .def_ro("waiting_for", &ActorSnapshot::waiting_for, "What the actor waits for, in words.")
      .def_ro("mailbox", &ActorSnapshot::mailbox, "How many requests it has not answered.")
      .def_ro("restarts", &ActorSnapshot::restarts, "How many times it has been restarted.")
      .def_ro("bytes", &ActorSnapshot::bytes, "Held in tensors and log buffers, here and below.")
      .def_ro("children", &ActorSnapshot::children, "The actors directly below it.")
      .def("find", &ActorSnapshot::find, nb::arg("path"), nb::rv_policy::reference_internal,
           nb::sig("def find(self, path: str) -> ActorSnapshot | None"),
           "The actor with that path, here or below.")
      .def("__repr__", text);
}

}  // namespace

void bind_runtime(nb::module_& module) {
  forget_runtimes();
  if (::pthread_atfork(nullptr, nullptr, forget_runtimes) != 0 ||
      (Py_AtExit(stop_runtimes) != 0 && std::atexit(stop_runtimes) != 0))
    throw std::bad_alloc();

  module.def("version", &version);
  bind_snapshot(module);
  nb::class_<GpuInfo>(module, "GpuInfo", "A GPU that a runtime can use.")
      .def_prop_ro(
          "device", [](const GpuInfo& self) { return to_string(self.device); }, R"(As "cuda:0".)")
      .def_ro("name", &GpuInfo::name, "The product's name.")
      .def_ro("bytes", &GpuInfo::bytes, "The GPU's total memory.");
  nb::class_<Runtime>(module, "Runtime")
      .def_static("start", &start_runtime)
      .def_prop_ro("threads", &Runtime::threads)
      .def_prop_ro("threads_source", &Runtime::threads_source)
      .def_prop_ro("isa", &Runtime::isa)
      .def("gpus", &Runtime::gpus, nb::call_guard<WithoutGil>())
      .def("snapshot", &Runtime::snapshot, nb::call_guard<WithoutGil>())
      .def(
          "memory",
          [](const Runtime& self, std::string_view device) {
            return self.memory(device_named(device));
          },
          nb::call_guard<WithoutGil>())
      .def(
          "stop", [](const Runtime& self) { return make_call(self.async_stop(use_request)); },
          nb::keep_alive<0, 1>());
}

}  // namespace troupe::python
