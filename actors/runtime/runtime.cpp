#include <troupe/runtime.hpp>

#include "actors/core/scheduler/guest_scheduler.hpp"
#include "actors/core/scheduler/pool.hpp"
#include "actors/core/supervision/sleep_service.hpp"
#include "actors/core/supervision/supervisor_actor.hpp"
#include "actors/net/cluster_actor.hpp"
#include "actors/runtime/launch.hpp"
#include "actors/runtime/runtime_state.hpp"
#include "actors/services/arrays/scope_graph.hpp"
#include "engine/tensor/fail.hpp"

namespace troupe {
namespace detail {

/// Ends the pool's threads. Actors hold the pool itself, which may last longer.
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

namespace {

std::unique_ptr<RuntimeState> assemble(std::shared_ptr<Scheduler> scheduler,
                                       std::shared_ptr<Clock> clock,
                                       const RuntimeOptions& options) {
  if (options.max_array_ops < 1) fail(Errc::invalid_argument, "max_array_ops must be at least 1");
  auto parts = std::make_unique<RuntimeState>();
  parts->threads_source = "host";
  parts->host = std::make_shared<Host>(std::move(scheduler), std::move(clock), choose_isa());
  parts->root = std::make_shared<SupervisorActor>(
      Place(parts->host), SupervisorOptions{.on_event = options.on_event}, true);
  parts->host->sleep_service = parts->sleep_service =
      adopt<SleepService>(Place(parts->root, "clock"));
  parts->host->gpus.root = parts->root;
  parts->host->gpus.allow_tf32 = options.allow_tf32;
  parts->max_array_ops = options.max_array_ops;
  parts->arrays = ScopeGraph::make_root(
      adopt<ArrayEngine>(Place(parts->root, "arrays"), options.max_array_ops));
  return parts;
}

}  // namespace

Runtime RuntimeAccess::hosted(std::shared_ptr<Scheduler> scheduler, std::shared_ptr<Clock> clock,
                              const RuntimeOptions& options) {
  return Runtime(assemble(std::move(scheduler), std::move(clock), options));
}

void start_sleep(Endpoint& sleep_service, std::chrono::nanoseconds duration, Reply<void>& reply) {
  auto& actor = static_cast<SleepService&>(sleep_service);
  send(actor, SleepService::Sleep{actor.clock().after(duration), std::move(reply)});
}

}  // namespace detail

using namespace detail;

static_assert(std::string_view(TROUPE_VERSION)
                  .starts_with(BOOST_STRINGIZE(TROUPE_VERSION_MAJOR) "." BOOST_STRINGIZE(
                      TROUPE_VERSION_MINOR) "."),
              "the version in runtime.hpp is not that of the CMake project");

std::string_view version() noexcept { return TROUPE_VERSION; }

ThreadPool::ThreadPool(int threads)
    : owner_(std::make_shared<PoolOwner>(thread_budget(threads, Machine::current()))) {}

Runtime::Runtime(std::unique_ptr<RuntimeState> parts) : parts_(std::move(parts)) {}

Runtime::Runtime(RuntimeOptions options, const char* module_directory) {
  if (options.pool && (options.threads != 0 || options.executor)) {
    fail(Errc::invalid_argument, "give a runtime either a pool or {}, not both",
         options.executor ? "an executor" : "a number of threads");
  }
  if (options.executor) {
    const auto guest =
        GuestScheduler::start(options.executor, options.threads, options.file_thread);
    std::shared_ptr<void> owner = lease(guest, [](GuestScheduler& ended) { ended.retire(); });
    parts_ = assemble(guest, guest, options);
    parts_->threads = std::move(owner);
  } else {
    const std::shared_ptr<PoolOwner> owner =
        (options.pool ? *options.pool : ThreadPool(options.threads)).owner_;
    owner->process.require_own();
    parts_ = assemble(owner->pool, owner->pool, options);
    parts_->threads = owner;
    parts_->threads_source = owner->budget.source;
  }
  parts_->host->module_directory = module_directory;
  const Machine machine = Machine::current();
  if (options.independent || machine.environment("TROUPE_INDEPENDENT") == "1") return;
  parts_->launched_ranks = Launch::of(machine).ranks;
  parts_->host->membership.expect(parts_->launched_ranks);
}

Runtime::~Runtime() {
  SupervisorActor& root = *parts_->root;
  if (root.process().is_inherited()) {
    std::ignore = parts_.release();
    return;
  }
  const std::shared_ptr<UnheardFailures>& unheard = parts_->host->unheard;
  if (root.scheduler().owns_current_thread()) {
    // The reply keeps the threads until the tree has stopped.
    root.scheduler().note_unattended_stop();
    root.stop(make_reply<void>(
        [unheard, threads = std::move(parts_->threads)](auto&&...) { unheard->close(); }));
  } else {
    root.stop_and_wait();
    unheard->close();
  }
  parts_->host->system.release_thread();
}

std::shared_ptr<Endpoint> Runtime::root() const { return parts_->root; }

void Runtime::start_stop(Endpoint& root, Reply<void>& reply) {
  auto& supervisor = static_cast<SupervisorActor&>(root);
  if (const auto cluster = supervisor.host()->membership.cluster()) cluster->stop_others();
  supervisor.stop(std::move(reply));
}

void Runtime::stop() const {
  block<void>(*root(), "stop", [&](auto& reply) { start_stop(*root(), reply); });
}

Parent::Parent(const Runtime& runtime) : actor_(RuntimeAccess::parts(runtime).root) {}

ActorSnapshot Runtime::snapshot() const {
  parts_->root->process().require_own();
  return parts_->root->describe();
}

int Runtime::threads() const noexcept { return parts_->host->scheduler->concurrency(); }
const std::string& Runtime::threads_source() const noexcept { return parts_->threads_source; }
std::string_view Runtime::isa() const noexcept { return kernels::to_string(parts_->host->isa); }
std::vector<GpuInfo> Runtime::gpus() const { return parts_->host->gpus.list(); }
const std::shared_ptr<Endpoint>& Runtime::sleep_service() const noexcept {
  return parts_->sleep_service;
}

boost::asio::any_io_executor Runtime::io_executor() const {
  parts_->root->process().require_own();
  return parts_->host->scheduler->socket_executor();
}

std::chrono::steady_clock::time_point Runtime::now() const noexcept {
  return parts_->host->clock->now();
}

void Runtime::sleep(std::chrono::nanoseconds duration) const {
  block<void>(*sleep_service(), "sleep",
              [&](auto& reply) { start_sleep(*sleep_service(), duration, reply); });
}

}  // namespace troupe
