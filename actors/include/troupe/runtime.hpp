#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <boost/asio/any_io_executor.hpp>

#include <troupe/async.hpp>
#include <troupe/detail/sleep.hpp>
#include <troupe/device.hpp>
#include <troupe/parent.hpp>
#include <troupe/snapshot.hpp>
#include <troupe/tree_event.hpp>

// NOLINTBEGIN(modernize-macro-to-enum): they are for `#if`.
/// The version of these headers. `version()` gives that of the library.
#define TROUPE_VERSION_MAJOR 0
#define TROUPE_VERSION_MINOR 1
// NOLINTEND(modernize-macro-to-enum)

// The CMake target defines this, so that a program finds the MPI and CUDA modules of the troupe
// that it was built with.
#ifndef TROUPE_DETAIL_MODULE_DIR
#define TROUPE_DETAIL_MODULE_DIR ""
#endif

namespace troupe {

class MemoryScope;

namespace detail {
class PoolOwner;
struct RuntimeState;
}  // namespace detail

/// The library's version, as "major.minor.patch".
std::string_view version() noexcept;

/// Threads that several runtimes can share. Copies refer to the same pool. Its threads end when
/// the last copy, and the last runtime on it, are gone.
class ThreadPool {
 public:
  /// If `threads` is 0, the pool has as many threads as `TROUPE_THREADS` says or, if that is unset,
  /// as many as this process was granted CPUs.
  explicit ThreadPool(int threads = 0);

 private:
  friend class Runtime;
  std::shared_ptr<detail::PoolOwner> owner_;
};

struct RuntimeOptions {
  /// The size of the runtime's own pool, as for `ThreadPool`. With `executor`, it is instead how
  /// many of your threads the runtime may use at once. The default is then all the threads of an
  /// Asio `thread_pool`, and one thread of any other context.
  int threads = 0;
  std::optional<ThreadPool> pool{};  ///< A shared pool to run on, instead of its own.
  /// Your own executor to run on, instead of a pool. The runtime then starts threads only for GPUs
  /// and where you ask for them. It works between your handlers, in turns of under a millisecond,
  /// although planning and file I/O can take longer. Destroy the runtime before the executor's
  /// context.
  boost::asio::any_io_executor executor{};
  /// With `executor`, does file I/O on a separate thread, so that a slow disk never holds up your
  /// threads.
  bool file_thread = false;
  /// The most ops on arrays that may be unfinished at once. See `Array`.
  int max_array_ops = 1024;
  /// Lets GPUs round the operands of f32 products and convolutions to TF32, which has 11
  /// significant bits and is several times faster.
  bool allow_tf32 = false;
  /// A process that was launched as one of several ranks must join a `Cluster` before it runs a
  /// session or opens logs or checkpoints. This option, or `TROUPE_INDEPENDENT=1`, lets it work
  /// alone instead.
  bool independent = false;
  TreeEventHandler on_event{};  ///< Receives the events of the whole supervision tree.
};

/// The root of a supervision tree, and the place where its actors run. It may be used from any
/// thread. Handles may outlive it: their operations then fail with `Errc::cancelled`.
class Runtime {
 public:
  explicit Runtime(RuntimeOptions options = {})
      : Runtime(std::move(options), TROUPE_DETAIL_MODULE_DIR) {}
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;
  /// Stops the workers, cancels all pending calls, and then finishes writing logs and checkpoints.
  /// On one of the runtime's own threads, the destructor starts all this but does not wait for it.
  ~Runtime();

  /// Stops the runtime as the destructor does, and completes when it has stopped. Safe to repeat.
  /// In a `Cluster` this also stops the other ranks, whereas the destructor lets them finish.
  template <CompletionFor<void> Token = DefaultToken>
  auto async_stop(Token&& token = {}) const {
    return detail::initiate<void>(
        root(), "stop", [target = root().get()](auto& reply) { start_stop(*target, reply); },
        std::forward<Token>(token));
  }
  void stop() const;

  /// How many threads run actors and kernels.
  int threads() const noexcept;
  /// What decided `threads()`: "option", "host" (your executor), "affinity", "cgroup v1", "cgroup
  /// v2", the name of an environment variable, or "ranks" if the ranks on this machine have divided
  /// its CPUs among themselves.
  const std::string& threads_source() const noexcept;
  /// The kernels in use: "avx512", "avx2" or "baseline". `TROUPE_ISA` caps the choice.
  std::string_view isa() const noexcept;
  /// The GPUs that the driver shows. It blocks for a moment, and starts the driver if there is one.
  std::vector<GpuInfo> gpus() const;

  /// The scope that holds all that this runtime has allocated on `device`. Include
  /// `<troupe/memory_scope.hpp>` to call it.
  MemoryScope memory(Device device = Device::cpu()) const;
  /// The current state of the supervision tree. It sends no message, so it works from any thread,
  /// even when all of the runtime's threads are busy.
  ActorSnapshot snapshot() const;

  /// An executor for your own sockets. It is `RuntimeOptions::executor` if that was set. Otherwise
  /// it has one thread, which starts on the first call.
  boost::asio::any_io_executor io_executor() const;

  /// The runtime's clock: the steady clock or, in a test, a virtual one.
  std::chrono::steady_clock::time_point now() const noexcept;
  /// Waits on the runtime's clock, which needs no thread.
  template <CompletionFor<void> Token = DefaultToken>
  auto async_sleep(std::chrono::nanoseconds duration, Token&& token = {}) const {
    return detail::async_sleep(sleep_service(), duration, std::forward<Token>(token));
  }
  void sleep(std::chrono::nanoseconds duration) const;

 private:
  friend detail::RuntimeState;
  Runtime(RuntimeOptions options, const char* module_directory);
  explicit Runtime(std::unique_ptr<detail::RuntimeState> state);
  const std::shared_ptr<detail::Endpoint>& sleep_service() const noexcept;
  std::shared_ptr<detail::Endpoint> root() const;
  static void start_stop(detail::Endpoint& root, detail::Reply<void>& reply);

  std::unique_ptr<detail::RuntimeState> state_;
};

}  // namespace troupe
