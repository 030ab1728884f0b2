#pragma once

#include <memory>
#include <optional>
#include <utility>

#include <boost/asio/any_io_executor.hpp>
#include <boost/asio/associated_cancellation_slot.hpp>
#include <boost/asio/associated_executor.hpp>
#include <boost/asio/async_result.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/dispatch.hpp>
#include <boost/asio/execution.hpp>
#include <boost/asio/execution_context.hpp>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/post.hpp>

#include <troupe/detail/compiler.hpp>
#include <troupe/detail/reply.hpp>

// Connects Asio's completion tokens to `Reply`. A public `async_` call goes through `initiate`,
// which wraps the caller's handler in a `HandlerCompletion` and sends the actor a `Reply` that
// points to it.
namespace troupe::detail {

namespace asio = boost::asio;

template <class T>
struct SignatureOf {
  using Type = void(std::exception_ptr, T);
};
template <>
struct SignatureOf<void> {
  using Type = void(std::exception_ptr);
};

/// An Asio executor that runs handlers with `Endpoint::execute`. A worker's coroutine has one, so
/// each of its steps is a message in the worker's mailbox.
class EndpointExecutor {
 public:
  explicit EndpointExecutor(std::shared_ptr<Endpoint> endpoint, bool may_block = true) noexcept
      : endpoint_(std::move(endpoint)), may_block_(may_block) {}

  /// A dispatch from a worker to itself must run at once. `co_spawn` dispatches a cancellation with
  /// a raw pointer to its signal, and the signal could be gone by the worker's next turn.
  template <class Function>
  void execute(Function function) const {
    if (may_block_ && endpoint_->is_running_here()) {
      function();
    } else {
      endpoint_->execute(make_action(std::move(function)));
    }
  }

  EndpointExecutor require(asio::execution::blocking_t::never_t /*property*/) const noexcept {
    return EndpointExecutor(endpoint_, false);
  }

  /// The context of the timers and sockets that are made on this executor. It must be an
  /// `io_context`, or Asio would start a thread of its own to serve them.
  asio::execution_context& query(asio::execution::context_t /*property*/) const {
    return endpoint_->socket_context();
  }
  asio::execution::blocking_t query(asio::execution::blocking_t /*property*/) const noexcept {
    if (may_block_) return asio::execution::blocking_t::possibly;
    return asio::execution::blocking_t::never;
  }

  Endpoint& endpoint() const noexcept { return *endpoint_; }

  friend bool operator==(const EndpointExecutor&, const EndpointExecutor&) noexcept = default;

 private:
  std::shared_ptr<Endpoint> endpoint_;
  bool may_block_;
};

/// Whether it is safe to post to `Executor`. Posting to any other kind, such as the executor of
/// `use_future`, would start Asio's global pool, which has two threads for each CPU.
template <class Executor>
concept HasOwnThreads =
    std::same_as<Executor, EndpointExecutor> || std::same_as<Executor, asio::any_io_executor> ||
    requires(const Executor& executor) { executor.running_in_this_thread(); };

/// The actor whose `EndpointExecutor` is inside `executor`, or null if it holds another kind.
template <class Executor>
Endpoint* actor_behind(const Executor& executor) noexcept {
  if constexpr (std::same_as<Executor, asio::any_io_executor>) {
    if (const auto* ours = executor.template target<EndpointExecutor>()) return &ours->endpoint();
  }
  return nullptr;
}

/// Whether the token gives an awaitable, so that the caller is suspended until the answer comes.
template <class Token, class T>
concept Suspends = requires {
  typename asio::async_result<std::decay_t<Token>,
                              typename SignatureOf<T>::Type>::return_type::executor_type;
};

/// The error for a request that would exceed `Endpoint::max_unanswered`.
std::exception_ptr overloaded_error() noexcept;

/// One asynchronous call in progress. As a `Completion`, it holds the caller's handler until the
/// actor answers. It then posts itself to the handler's executor, as the `Action` that calls the
/// handler.
template <class T, class Handler>
class HandlerCompletion final : public Completion<T>, public Action {
  TROUPE_DETAIL_NEEDS_COROUTINES_IF(resumes_coroutine<Handler>());

 public:
  /// The new object owns itself until it is completed. `is_heard` is false if the handler ignores
  /// errors, as that of `asio::detached` does.
  static HandlerCompletion& make(Handler handler, Pending request, bool is_awaited, bool is_heard) {
    // This must not throw, because Asio would then allocate again in the handler's destructor.
    auto made = std::allocate_shared<HandlerCompletion>(emergency::Allocator<HandlerCompletion>(),
                                                        std::move(handler), std::move(request));
    HandlerCompletion& completion = *made;
    completion.caller_waits = is_awaited;
    completion.is_heard_ = is_heard;
    completion.self_ = std::move(made);
    return completion;
  }

  HandlerCompletion(Handler handler, Pending request)
      : handler_(std::move(handler)),
        executor_(executor_for(*handler_, request.target)),
        request_(std::move(request)),
        caller_(actor_behind(executor_)) {
    if (caller_ != nullptr) {
      caller_->begin_waiting(request_);
    } else {
      work_.emplace(executor_);
    }
  }

  HandlerCompletion(const HandlerCompletion&) = delete;
  HandlerCompletion& operator=(const HandlerCompletion&) = delete;
  /// If the handler never ran, as in an abandoned worker, this tells the worker that its wait is
  /// over.
  ~HandlerCompletion() override {
    if (caller_ == nullptr) return;
    if (has_bare_slot_) asio::get_associated_cancellation_slot(*handler_).clear();
    caller_->end_waiting(request_);
  }

  /// Sends the request with `start(Reply<T>&)`.
  template <class Start>
  void send(Start& start) {
    Endpoint& target = *request_.target;
    const RequestId id = request_.id;
    // Copying the target's `shared_ptr` writes to a count that all of its callers contend for. A
    // worker that awaits the call can skip the copy and cancel through a raw pointer, because it
    // handles no answer or cancellation before it suspends, and none after this object is gone.
    const bool is_in_turn = is_awaited_by_worker() && caller_->is_running_here();
    const std::shared_ptr<Endpoint> held = is_in_turn ? nullptr : request_.target;
    Reply<T> reply(this, id);
    auto slot = asio::get_associated_cancellation_slot(*handler_);
    try {
      if (slot.is_connected() && is_in_turn) {
        slot.assign([&target, id](asio::cancellation_type /*kind*/) { target.withdraw(id); });
        has_bare_slot_ = true;
      } else if (slot.is_connected()) {
        slot.assign([weak = std::weak_ptr(held), id](asio::cancellation_type /*kind*/) {
          if (const auto alive = weak.lock()) alive->withdraw(id);
        });
      }
    } catch (const std::bad_alloc&) {
      return reply.fail(std::current_exception());
    }
    if (this->caller_waits || target.has_room_for(id)) {
      start_request(target, request_.operation, caller_, std::move(reply), start);
    } else {
      reply.fail(overloaded_error());
    }
  }

  void complete(std::exception_ptr error, Stored<T> value) noexcept override {
    request_.target->close_request();
    if (error && is_heard_) request_.target->note_heard(error);
    error_ = std::move(error);
    value_ = std::move(value);
    if (caller_ != nullptr && caller_->is_running_here()) {
      caller_->execute(std::move(self_));
      return;
    }
    // Another thread may run the handler and destroy this object before `execute` or `post` has
    // returned, so the executor is copied first.
    const Executor executor = executor_;
    if (caller_ != nullptr) {
      caller_->execute(std::move(self_));
      return;
    }
    const auto work = work_;
    auto call = [self = std::move(self_)] { self->run(); };
    if constexpr (HasOwnThreads<Executor>) {
      emergency::retry([&] { asio::post(executor, call); });
    } else {
      EndpointExecutor(request_.target, false).execute([work, call = std::move(call)]() mutable {
        asio::dispatch(work->get_executor(), std::move(call));
      });
    }
  }

  void run() override {
    Handler handler = std::move(*handler_);
    handler_.reset();
    // Any other cancellation handler is harmless once its request is over. Clearing it would race
    // with a thread that holds a future, and emits the signal just now.
    if (has_bare_slot_) asio::get_associated_cancellation_slot(handler).clear();
    if (caller_ != nullptr) std::exchange(caller_, nullptr)->end_waiting(request_);
    request_.target.reset();
    work_.reset();
    if constexpr (std::is_void_v<T>) {
      std::move(handler)(std::exchange(error_, nullptr));
    } else {
      std::move(handler)(std::exchange(error_, nullptr), T(std::move(value_)));
    }
  }

 private:
  using Executor = asio::associated_executor_t<Handler, EndpointExecutor>;

  bool is_awaited_by_worker() const { return caller_ != nullptr && this->caller_waits; }

  /// The handler's own executor or, if it has none, that of `target`. It avoids a needless copy of
  /// `target`, whose count all callers contend for.
  static Executor executor_for(const Handler& handler, const std::shared_ptr<Endpoint>& target) {
    constexpr bool has_own = std::same_as<Executor, asio::associated_executor_t<Handler>>;
    if constexpr (has_own) {
      return asio::get_associated_executor(handler);
    } else {
      return asio::get_associated_executor(handler, EndpointExecutor(target));
    }
  }

  std::optional<Handler> handler_;
  Executor executor_;
  std::optional<asio::executor_work_guard<Executor>> work_;  // A worker needs none.
  Pending request_;
  Endpoint* caller_;  // The calling worker, or null. `executor_` keeps it alive.
  ActionPtr self_;
  // Whether the cancellation slot holds a raw pointer to the target, and so must be cleared.
  bool has_bare_slot_ = false;
  bool is_heard_ = true;  // Whether the handler looks at an error.
  std::exception_ptr error_;
  Stored<T> value_{};
};

/// Implements an `async_` call: sends a request with `start(Reply<T>&)`, and gives the answer to
/// `token`. Some tokens start the call only later, so `start` must own everything that it uses,
/// except `endpoint`. `operation` names the request in snapshots.
template <class T, class Start, class Token>
auto initiate(std::shared_ptr<Endpoint> endpoint, const char* operation, Start start,
              Token&& token) {
  const auto initiation = [operation]<class Handler>(Handler handler,
                                                     std::shared_ptr<Endpoint> target, Start send) {
    target->process().require_own();
    const RequestId id = target->open_request();
    HandlerCompletion<T, Handler>::make(std::move(handler), {std::move(target), id, operation},
                                        Suspends<Token, T>,
                                        !std::same_as<std::decay_t<Token>, asio::detached_t>)
        .send(send);
  };
  // A forked child has no thread on which to complete the token, so this error is thrown at once.
  // The initiation checks again, because a lazy token may start after a fork.
  endpoint->process().require_own();
  return asio::async_initiate<Token, typename SignatureOf<T>::Type>(
      initiation, token, std::move(endpoint), std::move(start));
}

}  // namespace troupe::detail
