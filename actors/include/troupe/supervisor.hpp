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

/// Which siblings are restarted together with a child. Only workers and supervisors restart.
/// Queues, sessions and writers never fail as a whole, so they keep their contents until their
/// supervisor stops.
enum class Strategy : std::uint8_t {
  one_for_one,   ///< None of them.
  one_for_all,   ///< All of them.
  rest_for_one,  ///< Those that were started after the child.
};

/// When a child is started again.
enum class Restart : std::uint8_t {
  permanent,  ///< Whenever it ends.
  transient,  ///< When it fails.
  temporary,  ///< Never. If it fails, the others go on, and `join` reports it.
};

struct SupervisorOptions {
  Strategy strategy = Strategy::one_for_one;
  /// The most restarts allowed within `period`. If one more is needed, the supervisor stops its
  /// children and fails.
  int max_restarts = 3;
  std::chrono::nanoseconds period = std::chrono::seconds(5);
  /// The pause before a restart. It doubles with each restart within `period`, up to `max_backoff`.
  std::chrono::nanoseconds backoff = std::chrono::milliseconds(10);
  std::chrono::nanoseconds max_backoff = std::chrono::seconds(1);
  /// How long a worker may take to stop. A worker that takes longer is reported as overdue, and its
  /// coroutine is never resumed.
  std::chrono::nanoseconds stop_deadline = std::chrono::seconds(5);
  std::string name = "team";
  /// Receives the events of this supervisor and of every actor below it, until the supervisor
  /// stops.
  TreeEventHandler on_event{};
};

struct WorkerOptions {
  Restart restart = Restart::transient;
  /// The queues that the worker fills. If the worker fails and is not restarted, they are closed
  /// with its error, so that their consumers do not wait for ever.
  std::vector<Queue> outputs{};
  std::int64_t mailbox_capacity = 64;  ///< For a worker that takes messages. At least 1.
};

namespace detail {

/// `WorkerOptions` with the output queues turned into a callback, so that the supervisor's code
/// does not depend on queues.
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

/// Runs children, and restarts those that fail, as an Erlang supervisor does. Copies refer to the
/// same supervisor and may be used from any thread.
///
/// A supervisor stops its children in three phases. Workers and supervisors stop first, in reverse
/// order of starting. Queues and sessions stop next. Writers and checkpoint directories stop last,
/// after they have written what they were given.
class Supervisor {
 public:
  /// Dropping the last copy stops the supervisor. On a plain thread, that also waits until none of
  /// its workers is running.
  explicit Supervisor(const Runtime& runtime, SupervisorOptions options = {});

  /// Starts a worker that runs `body`. A worker is an actor, so `body` never runs on two threads at
  /// once. The supervisor keeps `body` and its captures until the worker has ended for good. Throws
  /// `Errc::already_exists` if a live child has that name, and `Errc::closed` once the supervisor
  /// is stopping.
  TROUPE_DETAIL_NEEDS_COROUTINES
  void start(std::string name, WorkerBody body, WorkerOptions options = {}) const {
    start_worker(std::move(name), std::move(body), {std::move(options), false});
  }

  /// Starts a worker that also has a bounded mailbox, and returns the address of that mailbox.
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

  /// Starts a child supervisor, which lasts until it is stopped, is removed or fails. Neither
  /// dropping its handles nor running out of workers ends it. When it is restarted, so are its
  /// children, except those that are temporary or had finished.
  Supervisor start_supervisor(SupervisorOptions options,
                              Restart restart = Restart::transient) const;

  /// Stops the child of that name, whatever its kind, and completes when the child has stopped. The
  /// child is not restarted, and its siblings go on. Fails with `Errc::not_found` if there is no
  /// such child, or with the error that the child raised as it stopped.
  template <CompletionFor<void> Token = DefaultToken>
  auto async_remove(std::string name, Token&& token = {}) const {
    return detail::initiate<void>(
        actor_, "remove",
        [self = *this, name = std::move(name)](auto& reply) { self.start_remove(name, reply); },
        std::forward<Token>(token));
  }
  void remove(const std::string& name) const;

  /// Completes when every worker below this supervisor has ended for good and the logs are flushed.
  /// The flush covers the writers below this supervisor and those directly under its ancestors.
  ///
  /// Fails with the first failure that no restart recovered from. That is an `Error` that names the
  /// worker's path, and whose `cause` is the original exception.
  template <CompletionFor<void> Token = DefaultToken>
  auto async_join(Token&& token = {}) const {
    return detail::initiate<void>(
        actor_, "join", [self = *this](auto& reply) { self.start_join(reply); },
        std::forward<Token>(token));
  }
  void join() const;

  /// Stops the supervisor and its children for good, without waiting. Safe to repeat.
  void request_stop() const;

  /// Calls `request_stop`, and then completes as `async_join` does.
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
  /// How many times a direct child has ended and been restarted. Siblings that the strategy
  /// restarts along with that child are not counted.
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
