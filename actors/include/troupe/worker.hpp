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

/// A worker's handle to itself, for one life of its body.
class Worker {
 public:
  const std::string& name() const noexcept;
  /// Its supervisors' names and its own, with slashes between them.
  const std::string& path() const noexcept;
  /// How many times this worker has been restarted.
  std::int64_t restarts() const noexcept;
  /// A stop cancels what the body awaits, and makes its later awaits throw. Only a loop that
  /// awaits nothing needs to look here.
  bool stop_requested() const noexcept;

  /// The runtime's clock, which is virtual in a test.
  std::chrono::steady_clock::time_point now() const noexcept;
  /// Waits on that clock.
  template <CompletionFor<void> Token = DefaultToken>
  auto async_sleep(std::chrono::nanoseconds duration, Token&& token = {}) const {
    return detail::async_sleep(sleep_service(), duration, std::forward<Token>(token));
  }

  /// Calls `function` on the runtime's file thread, and completes with its result. It is for
  /// reading and writing files: it cannot be cancelled, and logs and checkpoints wait behind it.
  /// The result must be default-constructible. What `function` throws comes out as it is.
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
// A body may be written in one file, and started from another.
template <class T, class... Parameters>
  requires(std::same_as<std::remove_cvref_t<Parameters>, troupe::Worker> || ...)
struct std::coroutine_traits<troupe::Task<T>, Parameters...> {
  TROUPE_DETAIL_NEEDS_COROUTINES_IF(sizeof...(Parameters) > 0);
};
#endif
