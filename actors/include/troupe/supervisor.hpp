#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <troupe/mailbox.hpp>
#include <troupe/queue.hpp>
#include <troupe/tree_event.hpp>
#include <troupe/worker.hpp>

namespace troupe {

/// Who else restarts when a child does. Only workers and supervisors restart. Queues, sessions and
/// writers never fail as a whole, so they keep what they hold until their supervisor stops.
enum class Strategy : std::uint8_t {
  one_for_one,   ///< Nobody.
  one_for_all,   ///< Every other child.
  rest_for_one,  ///< Those that were started after it.
};

/// When a child is started again.
enum class Restart : std::uint8_t {
  permanent,  ///< Whenever it ends.
  transient,  ///< When it fails.
  temporary,  ///< Never. If it fails, the others go on, and `join` reports it.
};

struct SupervisorOptions {
  Strategy strategy = Strategy::one_for_one;
  /// With one more than this within `period`, the supervisor stops its children and fails.
  int max_restarts = 3;
  std::chrono::nanoseconds period = std::chrono::seconds(5);
  /// The pause before a restart. It doubles with each one in the period, up to `max_backoff`.
  std::chrono::nanoseconds backoff = std::chrono::milliseconds(10);
  std::chrono::nanoseconds max_backoff = std::chrono::seconds(1);
  /// How long a worker may take to stop. After that it is reported, and is never resumed.
  std::chrono::nanoseconds stop_deadline = std::chrono::seconds(5);
  std::string name = "team";
  TreeEventHandler on_event;  ///< Told of this supervisor and all below it, until it has stopped.
};

struct WorkerOptions {
  Restart restart = Restart::transient;
  /// Queues that it fills. If a failure ends it for good, they are closed with that failure.
  std::vector<Queue> outputs;
  std::int64_t mailbox_capacity = 64;  ///< For a worker that takes messages. At least 1.
};

namespace detail {

/// `WorkerOptions` as a supervisor needs them, since it knows nothing of queues.
struct WorkerSpec {
  WorkerSpec(WorkerOptions options, bool has_inbox)
      : restart(options.restart),
        mailbox_capacity(has_inbox ? std::optional(options.mailbox_capacity) : std::nullopt),
        on_final_failure([outputs = std::move(options.outputs)](const std::exception_ptr& failure) {
          for (const Queue& output : outputs) output.close(failure);
        }) {}

  Restart restart;
  std::optional<std::int64_t> mailbox_capacity;
  std::function<void(const std::exception_ptr&)> on_final_failure;
};

}  // namespace detail

/// Runs children, and restarts those that fail. Copies refer to the same supervisor and may be
/// used from any thread.
///
/// Stopping goes through its workers and supervisors, the last started first, then its queues and
/// sessions, and last its writers and checkpoint directories, which finish what they have taken.
class Supervisor {
 public:
  /// Dropping the last copy stops it and, on a plain thread, waits until none of its workers runs.
  explicit Supervisor(const Runtime& runtime, SupervisorOptions options = {});

  /// Runs `body` as an actor, so never on two threads at once. The supervisor keeps `body`, and
  /// so its captures, until the worker has ended for good. Throws `Errc::already_exists` if a live
  /// child has that name, and `Errc::closed` once the supervisor is stopping.
  TROUPE_DETAIL_NEEDS_COROUTINES
  void start(std::string name, WorkerBody body, WorkerOptions options = {}) const {
    start_worker(std::move(name), std::move(body), {std::move(options), false});
  }

  /// The same, for a worker with a bounded mailbox.
  template <std::default_initializable Message>
  Address<Message> start(std::string name,
                         std::type_identity_t<std::function<Task<>(Worker, Inbox<Message>)>> body,
                         WorkerOptions options = {}) const {
    TROUPE_DETAIL_NEEDS_COROUTINES_IF(std::is_object_v<Message>);
    WorkerBody with_inbox = [body](const Worker& self) {
      return body(self, Inbox<Message>(self.inbox()));
    };
    return Address<Message>(
        start_worker(std::move(name), body ? with_inbox : nullptr, {std::move(options), true}));
  }

  /// A child supervisor, which lasts until it is stopped or removed, whatever becomes of its
  /// handles. It never ends of itself except by failing. Restarting it restarts its children, but
  /// for the temporary ones and those that had finished.
  Supervisor start_supervisor(SupervisorOptions options,
                              Restart restart = Restart::transient) const;

  /// Stops the child of that name, of any kind, and completes when it has. It is not restarted, and
  /// its siblings go on. Fails with `Errc::not_found`, or with what went wrong as it stopped.
  template <CompletionFor<void> Token = DefaultToken>
  auto async_remove(std::string name, Token&& token = {}) const {
    return detail::initiate<void>(
        actor_, "remove",
        [self = *this, name = std::move(name)](auto& reply) { self.start_remove(name, reply); },
        std::forward<Token>(token));
  }
  void remove(const std::string& name) const;

  /// Completes when no worker is left, here or below, and the writers are flushed that are below
  /// it or are children of its ancestors. Fails with the first failure that was not cured, as an
  /// `Error` with the worker's path and the original as its `cause`.
  template <CompletionFor<void> Token = DefaultToken>
  auto async_join(Token&& token = {}) const {
    return detail::initiate<void>(
        actor_, "join", [self = *this](auto& reply) { self.start_join(reply); },
        std::forward<Token>(token));
  }
  void join() const;

  /// Stops it for good, without waiting. Safe to repeat.
  void request_stop() const;

  /// `request_stop`, and then `join`.
  template <CompletionFor<void> Token = DefaultToken>
  auto async_stop(Token&& token = {}) const {
    return detail::initiate<void>(
        actor_, "stop",
        [self = *this](auto& reply) {
          self.request_stop();
          self.start_join(reply);
        },
        std::forward<Token>(token));
  }
  void stop() const;

  const std::string& path() const noexcept;
  /// The restarts so far that the end of one of its own children caused.
  std::int64_t restarts() const noexcept;

 private:
  friend Parent;
  friend detail::SupervisorActor;
  explicit Supervisor(std::shared_ptr<detail::Endpoint> actor) : actor_(std::move(actor)) {}
  /// Returns the worker's inbox, if it has one.
  std::shared_ptr<detail::Endpoint> start_worker(std::string name, WorkerBody body,
                                                 detail::WorkerSpec spec) const;
  void start_join(detail::Reply<void>& reply) const;
  void start_remove(const std::string& name, detail::Reply<void>& reply) const;

  std::shared_ptr<detail::Endpoint> actor_;
};

}  // namespace troupe
