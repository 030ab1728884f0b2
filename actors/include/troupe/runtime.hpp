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

// The CMake target sets it, so that a program finds the modules of the troupe that it was built
// with.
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
  /// With 0, as many as `TROUPE_THREADS` says or, without it, as this process was granted.
  explicit ThreadPool(int threads = 0);

 private:
  friend class Runtime;
  std::shared_ptr<detail::PoolOwner> owner_;
};

struct RuntimeOptions {
  /// For a pool of its own: see `ThreadPool`. With `executor`, how many of your threads it may use
  /// at once: by default all of an Asio `thread_pool`, and one of any other context.
  int threads = 0;
  std::optional<ThreadPool> pool;  ///< A pool to share instead.
  /// Your own executor, to run on instead. The runtime then starts no thread but a GPU's and those
  /// that you ask for. It works between your handlers, in turns of under a millisecond, except for
  /// planning and file I/O. It should end before the executor's context does.
  boost::asio::any_io_executor executor;
  /// With `executor`: gives files a thread of their own, so that a slow disk never holds up yours.
  bool file_thread = false;
  /// Ops on arrays that have been called, and have not finished. See `Array`.
  int max_array_ops = 1024;
  /// Lets GPUs round the operands of f32 products and convolutions to TF32, which has 11
  /// significant bits and is several times faster.
  bool allow_tf32 = false;
  /// A process that is one of several ranks must join a `Cluster` before it runs a session or opens
  /// logs or checkpoints. With this, or with `TROUPE_INDEPENDENT=1`, it works apart instead.
  bool independent = false;
  TreeEventHandler on_event;  ///< Told of the whole tree.
};

/// The root of a supervision tree, and the place where its actors run. It may be used from any
/// thread. Handles may outlive it: their operations then fail with `Errc::cancelled`.
class Runtime {
 public:
  explicit Runtime(RuntimeOptions options = {})
      : Runtime(std::move(options), TROUPE_DETAIL_MODULE_DIR) {}
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;
  /// Stops the workers, cancels all that is pending, and then finishes writing logs and
  /// checkpoints. On one of the runtime's own threads it does so without waiting.
  ~Runtime();

  /// Does what the destructor does, and completes when that is done. Safe to repeat. In a
  /// `Cluster` it also stops the other ranks, where the destructor lets them finish.
  template <CompletionFor<void> Token = DefaultToken>
  auto async_stop(Token&& token = {}) const {
    return detail::initiate<void>(
        root(), "stop", [target = root().get()](auto& reply) { start_stop(*target, reply); },
        std::forward<Token>(token));
  }
  void stop() const;

  /// How many threads run actors and kernels.
  int threads() const noexcept;
  /// What set that number: "option", "host", "affinity", "cgroup v1", "cgroup v2", the name of
  /// an environment variable, or "ranks" if this machine's have divided it between them.
  const std::string& threads_source() const noexcept;
  /// The kernels in use: "avx512", "avx2" or "baseline". `TROUPE_ISA` caps the choice.
  std::string_view isa() const noexcept;
  /// The GPUs that the driver shows. It blocks for a moment, and starts the driver if there is one.
  std::vector<GpuInfo> gpus() const;

  /// The scope that holds all that this runtime has allocated on `device`. Include
  /// `<troupe/memory_scope.hpp>` to call it.
  MemoryScope memory(Device device = Device::cpu()) const;
  /// The live tree. It sends no message, so it works from any thread even when all are busy.
  ActorSnapshot snapshot() const;

  /// An executor for your own sockets: the one that the runtime was given, or else one whose thread
  /// starts on the first call.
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
