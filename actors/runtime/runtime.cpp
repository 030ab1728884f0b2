#include <troupe/runtime.hpp>

#include <troupe/memory_scope.hpp>

#include "actors/core/scheduler/guest_scheduler.hpp"
#include "actors/core/scheduler/pool.hpp"
#include "actors/core/supervision/supervisor_actor.hpp"
#include "actors/net/cluster_actor.hpp"
#include "actors/net/membership.hpp"
#include "actors/runtime/launch.hpp"
#include "actors/runtime/runtime_state.hpp"
#include "actors/services/arrays/scope_graph.hpp"
#include "actors/services/device/gpus.hpp"
#include "engine/tensor/fail.hpp"

namespace troupe {
namespace detail {

/// Shared by the `ThreadPool` handles and the runtimes on a pool. Its destructor ends the pool's
/// threads. The `Pool` object may last longer, since actors hold it.
class PoolOwner {
 public:
  explicit PoolOwner(ThreadBudget granted)
      : budget(std::move(granted)), pool(Pool::start(budget.threads)) {}
  PoolOwner(const PoolOwner&) = delete;
  PoolOwner& operator=(const PoolOwner&) = delete;
  ~PoolOwner() { process.is_inherited() ? abandon(std::move(pool)) : pool->retire(); }

  Process process;
  ThreadBudget budget;
  std::shared_ptr<Pool> pool;
};

}  // namespace detail

using namespace detail;

static_assert(std::string_view(TROUPE_VERSION)
                  .starts_with(BOOST_STRINGIZE(TROUPE_VERSION_MAJOR) "." BOOST_STRINGIZE(
                      TROUPE_VERSION_MINOR) "."),
              "the version in runtime.hpp is not that of the CMake project");

std::string_view version() noexcept { return TROUPE_VERSION; }

ThreadPool::ThreadPool(int threads)
    : owner_(std::make_shared<PoolOwner>(thread_budget(threads, Machine::current()))) {}

Runtime::Runtime(std::unique_ptr<RuntimeState> state) : state_(std::move(state)) {}

Runtime::Runtime(RuntimeOptions options, const char* module_directory) {
  if (options.pool && (options.threads != 0 || options.executor)) {
    fail(Errc::invalid_argument, "give a runtime either a pool or {}, not both",
         options.executor ? "an executor" : "a number of threads");
  }
  if (options.executor) {
    const auto guest =
        GuestScheduler::start(options.executor, options.threads, options.file_thread);
    std::shared_ptr<void> owner = lease(guest, [](GuestScheduler& ended) { ended.retire(); });
    state_ = std::make_unique<RuntimeState>(guest, guest, options, module_directory);
    state_->threads = std::move(owner);
  } else {
    const std::shared_ptr<PoolOwner> owner =
        (options.pool ? *options.pool : ThreadPool(options.threads)).owner_;
    owner->process.require_own();
    state_ = std::make_unique<RuntimeState>(owner->pool, owner->pool, options, module_directory);
    state_->threads = owner;
    state_->threads_source = owner->budget.source;
  }
  const Machine machine = Machine::current();
  if (options.independent || machine.environment("TROUPE_INDEPENDENT") == "1") return;
  state_->launched_ranks = Launch::of(machine).ranks;
  state_->host->component<Membership>().expect(state_->launched_ranks);
}

Runtime::~Runtime() {
  SupervisorActor& root = *state_->root;
  if (root.process().is_inherited()) {
    std::ignore = state_.release();
    return;
  }
  const std::shared_ptr<UnheardFailures>& unheard = state_->host->unheard;
  if (root.scheduler().owns_current_thread()) {
    // This thread cannot wait, so the reply keeps the threads alive until the tree has stopped.
    root.scheduler().note_unattended_stop();
    root.stop(make_reply<void>(
        [unheard, threads = std::move(state_->threads)](auto&&...) { unheard->close(); }));
  } else {
    root.stop_and_wait();
    unheard->close();
  }
  state_->host->system.release_thread();
}

std::shared_ptr<Endpoint> Runtime::root() const { return state_->root; }

void Runtime::start_stop(Endpoint& root, Reply<void>& reply) {
  auto& supervisor = static_cast<SupervisorActor&>(root);
  if (const auto cluster = supervisor.host()->component<Membership>().cluster())
    cluster->stop_others();
  // The program may exit without destroying the runtime, and nothing else would report these.
  supervisor.stop(converting<void>(reply, [unheard = supervisor.host()->unheard](auto done) {
    unheard->close();
    return done;
  }));
}

void Runtime::stop() const {
  block<void>(*root(), "stop", [&](auto& reply) { start_stop(*root(), reply); });
}

Parent::Parent(const Runtime& runtime) : actor_(RuntimeState::of(runtime).root) {}

Supervisor::Supervisor(const Runtime& runtime, SupervisorOptions options)
    : Supervisor(SupervisorActor::start_owned(runtime, std::move(options))) {}

MemoryScope Runtime::memory(Device device) const {
  if (device.is_cpu()) return MemoryScope(state_->arrays);
  state_->root->process().require_own();
  std::shared_ptr<DeviceActor> actor = state_->host->component<Gpus>().open(device);
  const std::lock_guard lock(state_->gpu_arrays_mutex);
  std::shared_ptr<ScopeGraph>& root = state_->gpu_arrays[device.index()];
  if (!root) {
    root = ScopeGraph::make_root(
        make_service<ArrayEngine>(Place(state_->root, to_string(device) + "-arrays"),
                                  state_->max_array_ops, std::move(actor)));
  }
  return MemoryScope(root);
}

ActorSnapshot Runtime::snapshot() const {
  state_->root->process().require_own();
  return state_->root->describe();
}

int Runtime::threads() const noexcept { return state_->host->scheduler->concurrency(); }
const std::string& Runtime::threads_source() const noexcept { return state_->threads_source; }
std::string_view Runtime::isa() const noexcept { return kernels::to_string(state_->host->isa); }
std::vector<GpuInfo> Runtime::gpus() const {
  state_->root->process().require_own();
  return state_->host->component<Gpus>().list();
}
const std::shared_ptr<Endpoint>& Runtime::sleep_service() const noexcept {
  return state_->sleep_service;
}

boost::asio::any_io_executor Runtime::io_executor() const {
  state_->root->process().require_own();
  return state_->host->scheduler->socket_executor();
}

std::chrono::steady_clock::time_point Runtime::now() const noexcept {
  return state_->host->clock->now();
}

void Runtime::sleep(std::chrono::nanoseconds duration) const {
  block<void>(*sleep_service(), "sleep",
              [&](auto& reply) { start_sleep(*sleep_service(), duration, reply); });
}

}  // namespace troupe
