#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <type_traits>

#include <troupe/detail/sleep.hpp>
#include <troupe/parent.hpp>

namespace troupe {
namespace detail {

class WorkerActor;

}  // namespace detail

/// A worker's handle to itself. Each restart gives the body a new handle.
class Worker {
 public:
  const std::string& name() const noexcept;
  /// The names of the worker's supervisors and its own name, joined by slashes.
  const std::string& path() const noexcept;
  /// How many times this worker has been restarted.
  std::int64_t restarts() const noexcept;
  /// Whether the worker has been asked to stop. A stop cancels the call that the body is awaiting,
  /// and makes later awaits throw, so only a loop that awaits nothing needs to check this.
  bool stop_requested() const noexcept;

  /// The runtime's clock, which is virtual in a test.
  std::chrono::steady_clock::time_point now() const noexcept;
  /// Waits for `duration` on the runtime's clock.
  template <CompletionFor<void> Token = DefaultToken>
  auto async_sleep(std::chrono::nanoseconds duration, Token&& token = {}) const {
    return detail::async_sleep(sleep_service(), duration, std::forward<Token>(token));
  }

  /// Calls `function` on the runtime's file thread, and completes with its result, which must be
  /// default-constructible. Use it only to read and write files, because the call cannot be
  /// cancelled, and logs and checkpoints wait behind it. An exception from `function` reaches the
  /// caller unchanged.
  template <std::invocable Function,
            CompletionFor<std::invoke_result_t<Function>> Token = DefaultToken>
  auto async_run_blocking(Function function, Token&& token = {}) const {
    return detail::initiate<std::invoke_result_t<Function>>(
        endpoint(), "run_blocking",
        [self = *this, function = std::move(function)](auto& reply) mutable {
          self.run_blocking(detail::answering(reply, std::move(function)));
        },
        std::forward<Token>(token));
  }

 private:
  friend detail::WorkerActor;
  friend Supervisor;
  explicit Worker(std::shared_ptr<detail::WorkerActor> actor) : actor_(std::move(actor)) {}
  const std::shared_ptr<detail::Endpoint>& sleep_service() const noexcept;
  std::shared_ptr<detail::Endpoint> endpoint() const noexcept;
  std::shared_ptr<detail::Endpoint> inbox() const noexcept;
  void run_blocking(detail::ActionPtr action) const;

  std::shared_ptr<detail::WorkerActor> actor_;
};

/// What a worker runs. Each restart calls it again.
using WorkerBody = std::function<Task<>(Worker)>;

}  // namespace troupe

#ifdef TROUPE_DETAIL_UNSAFE_COROUTINES
// With a compiler that miscompiles coroutines, this refuses every coroutine that takes a `Worker`.
// The check in `Supervisor::start` would miss a body that is started from another file.
template <class T, class... Parameters>
  requires(std::same_as<std::remove_cvref_t<Parameters>, troupe::Worker> || ...)
struct std::coroutine_traits<troupe::Task<T>, Parameters...> {
  TROUPE_DETAIL_NEEDS_COROUTINES_IF(sizeof...(Parameters) > 0);
};
#endif
