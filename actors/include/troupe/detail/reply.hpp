#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <memory>
#include <mutex>
#include <type_traits>
#include <utility>
#include <variant>

#include <troupe/error.hpp>

namespace boost::asio {
class execution_context;
}

// How requests reach actors and are answered, with no Asio or CAF in sight.
namespace troupe::detail {

/// Something to be done once, later.
class Action {
 public:
  virtual ~Action() = default;
  virtual void run() = 0;
};

using ActionPtr = std::shared_ptr<Action>;

template <class Function>
ActionPtr make_action(Function function) {
  struct Holder final : Action {
    explicit Holder(Function&& held) : function(std::move(held)) {}
    void run() override { function(); }
    Function function;
  };
  return std::make_shared<Holder>(std::move(function));
}

using RequestId = std::uint64_t;

template <class T>
using Stored = std::conditional_t<std::is_void_v<T>, std::monostate, T>;

template <class T>
class Completion {
 public:
  /// Called once. It may destroy the completion.
  virtual void complete(std::exception_ptr error, Stored<T> value) noexcept = 0;

 protected:
  ~Completion() = default;
};

std::exception_ptr cancelled_error() noexcept;

/// The duty to answer one request. Dropping it answers with `Errc::cancelled`, so no path leaves
/// a caller waiting. Answers after the first do nothing.
template <class T>
class Reply {
 public:
  Reply() = default;
  explicit Reply(Completion<T>* completion, RequestId id = 0) : completion_(completion), id_(id) {}
  Reply(Reply&& other) noexcept
      : completion_(std::exchange(other.completion_, nullptr)), id_(other.id_) {}
  Reply& operator=(Reply other) noexcept {
    std::swap(completion_, other.completion_);
    id_ = other.id_;
    return *this;
  }
  ~Reply() {
    if (completion_ != nullptr) fail(cancelled_error());
  }

  explicit operator bool() const noexcept { return completion_ != nullptr; }
  RequestId id() const noexcept { return id_; }

  void answer(std::exception_ptr error, Stored<T> value) noexcept {
    if (auto* completion = std::exchange(completion_, nullptr)) {
      completion->complete(std::move(error), std::move(value));
    }
  }
  void succeed(Stored<T> value = {}) noexcept { answer(nullptr, std::move(value)); }
  void fail(std::exception_ptr error) noexcept { answer(std::move(error), {}); }
  void fail(const Error& error) noexcept { fail(std::make_exception_ptr(error)); }

 private:
  Completion<T>* completion_ = nullptr;
  RequestId id_ = 0;
};

/// Calls `start(reply)`, which takes the reply away, and answers with whatever it throws.
template <class T, class Start>
void start_request(Reply<T> reply, Start& start) noexcept {
  try {
    start(reply);
  } catch (...) {
    reply.fail(std::current_exception());
  }
}

/// A plain thread that waits for one answer. It may be destroyed as soon as it has seen it.
class Waiter {
 public:
  /// Sends the request.
  virtual void begin() noexcept = 0;
  bool is_done() const noexcept { return state_.load(std::memory_order_acquire) == State::done; }
  void sleep();
  void wake() noexcept;

 protected:
  ~Waiter() = default;

 private:
  enum class State : std::uint8_t { pending, asleep, done };

  std::atomic<State> state_ = State::pending;
  std::mutex mutex_;
  std::condition_variable woken_;
  bool was_woken_ = false;
};

/// What a handle sends its requests to.
class Endpoint {
 public:
  /// Bounds every mailbox, even against callers that never wait for an answer.
  static constexpr std::int64_t max_unanswered = 65'536;

  virtual ~Endpoint() = default;

  /// Answers the request with `Errc::cancelled`, unless it has taken effect.
  virtual void withdraw(RequestId /*id*/) {}
  /// Runs a user's handler later, on the scheduler.
  virtual void execute(ActionPtr handler) = 0;
  /// Throws `Errc::would_deadlock` on a thread of the runtime, before the request is sent.
  virtual void wait(Waiter& waiter) = 0;
  virtual boost::asio::execution_context& socket_context() = 0;

  RequestId open_request() noexcept { return opened_.fetch_add(1, std::memory_order_relaxed) + 1; }
  void close_request() noexcept { closed_.fetch_add(1, std::memory_order_relaxed); }
  bool has_room_for(RequestId id) const noexcept {
    return static_cast<std::int64_t>(id - closed_.load(std::memory_order_relaxed)) <=
           max_unanswered;
  }

 private:
  std::atomic<RequestId> opened_ = 0;
  std::atomic<RequestId> closed_ = 0;
};

/// Sends a request with `start(Reply<T>&)`, and returns or throws its answer.
template <class T, class Start>
T block(Endpoint& endpoint, Start start) {
  struct Call final : Waiter, Completion<T> {
    explicit Call(Start& function) : start(function) {}
    void begin() noexcept override { start_request(Reply<T>(this), start); }
    void complete(std::exception_ptr failure, Stored<T> result) noexcept override {
      error = std::move(failure);
      value = std::move(result);
      wake();
    }
    Start& start;
    std::exception_ptr error;
    Stored<T> value{};
  } call(start);
  endpoint.wait(call);
  if (call.error) std::rethrow_exception(call.error);
  if constexpr (!std::is_void_v<T>) return std::move(call.value);
}

}  // namespace troupe::detail
