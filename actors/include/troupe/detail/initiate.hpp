#pragma once

#include <memory>
#include <utility>

#include <boost/asio/any_io_executor.hpp>
#include <boost/asio/associated_cancellation_slot.hpp>
#include <boost/asio/associated_executor.hpp>
#include <boost/asio/async_result.hpp>
#include <boost/asio/dispatch.hpp>
#include <boost/asio/execution.hpp>
#include <boost/asio/execution_context.hpp>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/post.hpp>

#include <troupe/detail/reply.hpp>

// Joins Asio's completion tokens to `Reply`.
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

/// An Asio executor that runs handlers through an endpoint.
class EndpointExecutor {
 public:
  explicit EndpointExecutor(std::shared_ptr<Endpoint> endpoint, bool may_block = true) noexcept
      : endpoint_(std::move(endpoint)), may_block_(may_block) {}

  /// `co_spawn` dispatches a cancellation with a bare pointer to a signal, which a later turn
  /// could find gone. So a dispatch from a worker to itself runs at once.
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

  /// Asio puts the timers and sockets that are made on an executor in this context. Given any
  /// other kind than an `io_context`, it would start a thread of its own to serve them.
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

/// Posting to any other kind, such as the executor of `use_future`, would start Asio's global pool
/// of two threads for each CPU of the machine.
template <class Executor>
concept HasOwnThreads =
    std::same_as<Executor, EndpointExecutor> || std::same_as<Executor, asio::any_io_executor> ||
    requires(const Executor& executor) { executor.running_in_this_thread(); };

/// The worker that has this executor, or null.
template <class Executor>
Endpoint* actor_behind(const Executor& executor) noexcept {
  if constexpr (std::same_as<Executor, asio::any_io_executor>) {
    if (const auto* ours = executor.template target<EndpointExecutor>()) return &ours->endpoint();
  }
  return nullptr;
}

/// Whether the token gives an awaitable.
template <class Token, class T>
concept Suspends = requires {
  typename asio::async_result<std::decay_t<Token>,
                              typename SignatureOf<T>::Type>::return_type::executor_type;
};

template <class T, class Handler>
class HandlerCompletion final : public Completion<T> {
 public:
  HandlerCompletion(Handler handler, Pending request, bool is_awaited)
      : handler_(std::move(handler)),
        work_(asio::get_associated_executor(handler_, EndpointExecutor(request.target))),
        request_(std::move(request)),
        caller_(actor_behind(work_.get_executor())) {
    this->caller_waits = is_awaited;
    if (caller_ != nullptr) caller_->begin_waiting(request_);
  }

  HandlerCompletion(const HandlerCompletion&) = delete;
  HandlerCompletion& operator=(const HandlerCompletion&) = delete;
  /// A worker waits until it has the answer, or has dropped it.
  ~HandlerCompletion() {
    if (caller_ != nullptr) caller_->end_waiting(request_);
  }

  const Endpoint* caller() const noexcept { return caller_; }

  void complete(std::exception_ptr error, Stored<T> value) noexcept override {
    request_.target->close_request();
    // The handler may run, and free this object, before `post` has returned.
    const auto work = work_;
    auto call = [self = std::unique_ptr<HandlerCompletion>(this), error = std::move(error),
                 value = std::move(value)]() mutable {
      Handler handler = std::move(self->handler_);
      asio::get_associated_cancellation_slot(handler).clear();
      self.reset();
      if constexpr (std::is_void_v<T>) {
        static_cast<void>(value);  // Or clang warns of the capture in users' builds.
        std::move(handler)(std::move(error));
      } else {
        std::move(handler)(std::move(error), std::move(value));
      }
    };
    if constexpr (HasOwnThreads<decltype(work.get_executor())>) {
      asio::post(work.get_executor(), std::move(call));
    } else {
      EndpointExecutor(request_.target, false).execute([work, call = std::move(call)]() mutable {
        asio::dispatch(work.get_executor(), std::move(call));
      });
    }
  }

 private:
  Handler handler_;
  asio::executor_work_guard<asio::associated_executor_t<Handler, EndpointExecutor>> work_;
  Pending request_;
  Endpoint* caller_;  // Kept alive by `work_`.
};

std::exception_ptr overloaded_error() noexcept;

/// Sends a request with `start(Reply<T>&)`, and gives its answer to `token`. Some tokens start
/// late, so `start` must own all that it uses. Snapshots name the request by `operation`.
template <class T, class Start, class Token>
auto initiate(std::shared_ptr<Endpoint> endpoint, const char* operation, Start start,
              Token&& token) {
  const auto initiation = [operation]<class Handler>(Handler handler,
                                                     std::shared_ptr<Endpoint> target, Start send) {
    const RequestId id = target->open_request();
    if (auto slot = asio::get_associated_cancellation_slot(handler); slot.is_connected()) {
      slot.assign([weak = std::weak_ptr(target), id](asio::cancellation_type /*kind*/) {
        if (const auto alive = weak.lock()) alive->withdraw(id);
      });
    }
    auto* completion = new HandlerCompletion<T, Handler>(
        std::move(handler), {target, id, operation}, Suspends<Token, T>);
    Reply<T> reply(completion, id);
    if (target->has_room_for(id)) {
      start_request(*target, operation, completion->caller(), std::move(reply), send);
    } else {
      reply.fail(overloaded_error());
    }
  };
  return asio::async_initiate<Token, typename SignatureOf<T>::Type>(
      initiation, token, std::move(endpoint), std::move(start));
}

}  // namespace troupe::detail
