#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include <boost/asio/any_io_executor.hpp>

#include <troupe/async.hpp>

namespace troupe {
namespace detail {
class PoolOwner;
struct RuntimeParts;
struct RuntimeAccess;
void start_sleep(Endpoint& alarms, std::chrono::nanoseconds duration, Reply<void>& reply);

template <class Token>
auto async_sleep(const std::shared_ptr<Endpoint>& alarms, std::chrono::nanoseconds duration,
                 Token&& token) {
  return initiate<void>(
      alarms,
      [target = alarms.get(), duration](auto& reply) { start_sleep(*target, duration, reply); },
      std::forward<Token>(token));
}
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
  int threads = 0;                 ///< For a pool of its own: see `ThreadPool`.
  std::optional<ThreadPool> pool;  ///< A pool to share instead.
};

/// The root of a supervision tree, and the place where its actors run. It may be used from any
/// thread. Handles may outlive it: their operations then fail with `Errc::cancelled`.
class Runtime {
 public:
  explicit Runtime(RuntimeOptions options = {});
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;
  /// Cancels all that is pending, waits for the workers, and then finishes writing logs and
  /// checkpoints. On one of the runtime's own threads it does so without waiting.
  ~Runtime();

  /// How many threads run actors and kernels.
  int threads() const noexcept;
  /// What set that number: "option", "affinity", "cgroup v1", "cgroup v2", or the name of an
  /// environment variable.
  const std::string& threads_source() const noexcept;
  /// The kernels in use: "avx512", "avx2" or "baseline". `TROUPE_ISA` caps the choice.
  std::string_view isa() const noexcept;

  /// An executor for your own sockets. Its one thread starts on the first call.
  boost::asio::any_io_executor io_executor() const;

  /// Waits on the runtime's clock, which needs no thread.
  template <CompletionFor<void> Token = DefaultToken>
  auto async_sleep(std::chrono::nanoseconds duration, Token&& token = {}) const {
    return detail::async_sleep(alarms(), duration, std::forward<Token>(token));
  }
  void sleep(std::chrono::nanoseconds duration) const;

 private:
  friend detail::RuntimeAccess;
  explicit Runtime(std::unique_ptr<detail::RuntimeParts> parts);
  const std::shared_ptr<detail::Endpoint>& alarms() const noexcept;

  std::unique_ptr<detail::RuntimeParts> parts_;
};

}  // namespace troupe
