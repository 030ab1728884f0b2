#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include <troupe/runtime.hpp>

namespace troupe {
namespace detail {
class WorkerActor;
}

/// Who else restarts when a worker does.
enum class Strategy : std::uint8_t {
  one_for_one,   ///< Nobody.
  one_for_all,   ///< Every other worker.
  rest_for_one,  ///< Those that were started after it.
};

/// When a worker is started again.
enum class Restart : std::uint8_t {
  permanent,  ///< Whenever it ends.
  transient,  ///< When it throws.
  temporary,  ///< Never. If it throws, the others go on, and `join` reports it.
};

struct SupervisorOptions {
  Strategy strategy = Strategy::one_for_one;
  /// One more than this within `period` stops every worker, and `join` throws the last failure.
  int max_restarts = 3;
  std::chrono::nanoseconds period = std::chrono::seconds(5);
  /// The pause before a restart. It doubles with each one in the period, up to `max_backoff`.
  std::chrono::nanoseconds backoff = std::chrono::milliseconds(10);
  std::chrono::nanoseconds max_backoff = std::chrono::seconds(1);
  std::string name = "team";  ///< Comes before its workers' names in errors.
};

struct WorkerOptions {
  Restart restart = Restart::transient;
};

/// A worker's handle to itself, for one life of its body.
class Worker {
 public:
  const std::string& name() const noexcept;
  /// How many times this worker has been restarted.
  int restarts() const noexcept;
  /// A stop cancels what the body awaits, and makes its later awaits throw. Only a loop that
  /// awaits nothing needs to look here.
  bool stop_requested() const noexcept;

  template <CompletionFor<void> Token = DefaultToken>
  auto async_sleep(std::chrono::nanoseconds duration, Token&& token = {}) const {
    return detail::async_sleep(alarms(), duration, std::forward<Token>(token));
  }

 private:
  friend detail::WorkerActor;
  explicit Worker(std::shared_ptr<detail::WorkerActor> actor) : actor_(std::move(actor)) {}
  const std::shared_ptr<detail::Endpoint>& alarms() const noexcept;

  std::shared_ptr<detail::WorkerActor> actor_;
};

using WorkerBody = std::function<Task<>(Worker)>;

/// Runs workers, and restarts those that fail. Copies refer to the same supervisor and may be used
/// from any thread. Dropping the last one stops the workers and, on a plain thread, waits for them.
class Supervisor {
 public:
  explicit Supervisor(Runtime& runtime, SupervisorOptions options = {});

  /// Runs `body` as an actor, so never on two threads at once. The supervisor keeps `body`, and
  /// so its captures, until the worker has ended for good. Throws `Errc::already_exists` if a live
  /// worker has that name, and `Errc::closed` once the supervisor has stopped.
  void start(std::string name, WorkerBody body, WorkerOptions options = {}) const;

  /// Completes when no worker is left and all logs are flushed. Fails with the first failure that
  /// was not cured, as an `Error` with the worker's path and the original as its `cause`.
  template <CompletionFor<void> Token = DefaultToken>
  auto async_join(Token&& token = {}) const {
    return detail::initiate<void>(
        actor_, [self = *this](auto& reply) { self.start_join(reply); },
        std::forward<Token>(token));
  }
  void join() const;

  /// Stops the workers, the last started first, without waiting. Safe to repeat.
  void request_stop() const;

  /// The restarts so far that a worker's own end caused.
  std::int64_t restarts() const noexcept;

 private:
  void start_join(detail::Reply<void>& reply) const;

  std::shared_ptr<detail::Endpoint> actor_;
};

}  // namespace troupe
