#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <type_traits>
#include <typeinfo>
#include <utility>
#include <variant>

#include <troupe/error.hpp>

#include <troupe/detail/emergency.hpp>
#include <troupe/detail/process.hpp>

namespace boost::asio {
class execution_context;
}

// How requests reach actors and are answered, independently of Asio and CAF.
//
// A handle such as `Queue` points to an `Endpoint`, which is its actor. For each call, the caller
// makes a `Completion` to receive the answer, and sends the actor a message with a `Reply` that
// points to it. `block`, below, does this for blocking calls, and `initiate` for asynchronous ones.
namespace troupe::detail {

/// Something to be done once, later.
class Action {
 public:
  virtual ~Action() = default;
  virtual void run() = 0;
};

using ActionPtr = std::shared_ptr<Action>;

/// Wraps `function` as an action. Like `make_reply`, it uses emergency memory, and so never throws
/// `std::bad_alloc`.
template <class Function>
ActionPtr make_action(Function function) {
  struct Holder final : Action {
    explicit Holder(Function&& held) : function(std::move(held)) {}
    void run() override { function(); }
    Function function;
  };
  return std::allocate_shared<Holder>(emergency::Allocator<Holder>(), std::move(function));
}

/// Identifies a request among those to one endpoint, so that the request can be withdrawn.
using RequestId = std::uint64_t;

/// `T`, or an empty value in place of `void`.
template <class T>
using Stored = std::conditional_t<std::is_void_v<T>, std::monostate, T>;

/// The caller's end of a request, which receives the answer.
template <class T>
class Completion {
 public:
  /// Called once. It may destroy the completion.
  virtual void complete(std::exception_ptr error, Stored<T> value) noexcept = 0;

  /// Whether the caller is blocked or suspended, and so cannot pile up more requests.
  bool caller_waits = false;

 protected:
  ~Completion() = default;
};

/// An `Errc::cancelled` that was made in advance, so it needs no memory.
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
  bool caller_waits() const noexcept { return completion_ != nullptr && completion_->caller_waits; }

  void answer(std::exception_ptr error, Stored<T> value) noexcept {
    if (auto* completion = std::exchange(completion_, nullptr)) {
      if (error) error = emergency::share(std::move(error));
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

/// A reply that calls `function(error, value)`, on whichever thread answers.
template <class T, class Function>
Reply<T> make_reply(Function function, RequestId id = 0, bool caller_waits = false) {
  struct Holder final : Completion<T>, emergency::Allocated<Holder> {
    explicit Holder(Function&& held) : function(std::move(held)) {}
    void complete(std::exception_ptr error, Stored<T> value) noexcept override {
      const std::unique_ptr<Holder> self(this);
      function(std::move(error), std::move(value));
    }
    Function function;
  };
  auto* holder = new Holder(std::move(function));
  holder->caller_waits = caller_waits;
  return Reply<T>(holder, id);
}

/// Takes over `reply`, and returns a reply to the same request that accepts a `From`. It answers
/// `reply` with `convert(value)`, and passes errors on unchanged.
template <class From, class T, class Convert>
Reply<From> converting(Reply<T>& reply, Convert convert) {
  const RequestId id = reply.id();
  const bool caller_waits = reply.caller_waits();
  auto answer = [reply = std::move(reply), convert = std::move(convert)](
                    std::exception_ptr error, Stored<From> value) mutable {
    try {
      reply.answer(error, error ? Stored<T>() : convert(std::move(value)));
    } catch (...) {
      reply.fail(std::current_exception());
    }
  };
  return make_reply<From>(std::move(answer), id, caller_waits);
}

/// Takes over `reply`, and returns an action that answers it with what `function` returns or
/// throws.
template <class T, class Function>
ActionPtr answering(Reply<T>& reply, Function function) {
  return make_action([reply = std::move(reply), function = std::move(function)]() mutable {
    try {
      if constexpr (std::is_void_v<T>) {
        function();
        reply.succeed();
      } else {
        reply.succeed(function());
      }
    } catch (...) {
      reply.fail(std::current_exception());
    }
  });
}

/// A blocking call, as the scheduler sees it. The calling thread may destroy the waiter as soon as
/// it sees that the call is done.
class Waiter {
 public:
  /// Sends the request.
  virtual void begin() noexcept = 0;
  bool is_done() const noexcept { return state_.load(std::memory_order_acquire) == State::done; }
  /// Sleeps until the call is done, and returns true. Returns false if `until` or an `interrupt`
  /// comes first.
  bool sleep(
      std::chrono::steady_clock::time_point until = std::chrono::steady_clock::time_point::max());
  /// Ends a `sleep` early, so that the thread looks for runnables and timers again.
  void interrupt() noexcept;
  /// Marks the call as done.
  void wake() noexcept;

  const char* const operation;

 protected:
  explicit Waiter(const char* name) : operation(name) {}
  ~Waiter() = default;

 private:
  enum class State : std::uint8_t { pending, asleep, done };

  std::atomic<State> state_ = State::pending;
  std::mutex mutex_;
  std::condition_variable woken_;
  bool has_slept_ = false;
  bool was_woken_ = false;
  bool was_interrupted_ = false;
};

class Endpoint;

/// A request that has not been answered.
struct Pending {
  std::shared_ptr<Endpoint> target;
  RequestId id;
  const char* operation;
};

struct Node;

/// The test kit's hook into one actor, through which it records messages and injects faults.
/// Outside the test kit, actors have no watcher.
class Watcher {
 public:
  /// Fails the request without waiting for the actor. It is valid until the actor has answered.
  using Preempt = std::function<void(std::exception_ptr)>;
  /// Is called when the actor answers, and may change the error.
  using OnAnswer = std::function<void(std::exception_ptr&)>;

  virtual ~Watcher() = default;

  virtual void note_message(const std::type_info& message) = 0;
  /// Is called before each request is sent. `worker` is the caller, or null if the caller is not a
  /// worker. If the watcher calls `preempt` before it returns, the request is never sent.
  virtual OnAnswer note_request(RequestId id, const char* operation, const Endpoint* worker,
                                Preempt preempt) = 0;
  /// Is called before each op runs. An exception from it becomes the op's failure.
  virtual void before_op(const Node& op) = 0;
};

/// An actor, as the public handles see it. This interface keeps `Actor` and CAF out of the public
/// headers.
class Endpoint {
 public:
  /// The most unanswered requests that an actor may have. It bounds the mailbox against callers
  /// that send without waiting, whose further requests fail with `Errc::overloaded`.
  static constexpr std::int64_t max_unanswered = 65'536;

  virtual ~Endpoint() = default;

  /// Answers the request with `Errc::cancelled`, unless it has taken effect.
  virtual void withdraw(RequestId /*id*/) {}
  /// Runs a user's handler later, on the scheduler.
  virtual void execute(ActionPtr handler) = 0;
  /// Whether this is a worker, and the calling thread is running it.
  virtual bool is_running_here() const noexcept { return false; }
  /// Sends the waiter's request, and blocks until it is answered. On a thread of the runtime it
  /// throws `Errc::would_deadlock` instead, and sends nothing.
  virtual void wait(Waiter& waiter) = 0;
  virtual boost::asio::execution_context& socket_context() = 0;
  /// The actor's path in the supervision tree.
  virtual const std::string& path() const = 0;
  /// These two tell a worker which of its own requests are unanswered. It shows them in snapshots,
  /// and withdraws them if it is abandoned.
  virtual void begin_waiting(const Pending& /*request*/) {}
  virtual void end_waiting(const Pending& /*request*/) noexcept {}
  /// A caller is being given `error`, so it need not be written to standard error.
  virtual void note_heard(const std::exception_ptr& error) noexcept = 0;

  const Process& process() const noexcept { return process_; }
  Watcher* watcher() const noexcept { return watcher_; }

  /// Counts a new request, and returns its id. `close_request` counts an answer.
  RequestId open_request() noexcept { return opened_.fetch_add(1, std::memory_order_relaxed) + 1; }
  void close_request() noexcept { closed_.fetch_add(1, std::memory_order_release); }
  std::int64_t unanswered() const noexcept {
    const RequestId closed = closed_.load(std::memory_order_acquire);
    return static_cast<std::int64_t>(opened_.load(std::memory_order_relaxed) - closed);
  }
  bool has_room_for(RequestId id) const noexcept {
    return static_cast<std::int64_t>(id - closed_.load(std::memory_order_relaxed)) <=
           max_unanswered;
  }

 protected:
  void set_watcher(Watcher* watcher) noexcept { watcher_ = watcher; }

 private:
  Process process_;
  Watcher* watcher_ = nullptr;
  std::atomic<RequestId> opened_ = 0;
  std::atomic<RequestId> closed_ = 0;
};

/// Takes over `reply`, and returns a reply that also tells `watcher` of the answer. The result is
/// empty if the watcher has already failed the request.
template <class T>
Reply<T> watched(Watcher& watcher, const char* operation, const Endpoint* worker, Reply<T>& reply) {
  struct Watched final : Completion<T> {
    void complete(std::exception_ptr error, Stored<T> value) noexcept override {
      const std::unique_ptr<Watched> self(this);
      tell(error);
      inner.answer(std::move(error), std::move(value));
    }
    Reply<T> inner;
    Watcher::OnAnswer tell;
  };
  auto made = std::make_unique<Watched>();
  const RequestId id = reply.id();
  made->caller_waits = reply.caller_waits();
  made->inner = std::move(reply);
  made->tell = watcher.note_request(
      id, operation, worker,
      [inner = &made->inner](std::exception_ptr error) { inner->fail(std::move(error)); });
  return made->inner ? Reply<T>(made.release(), id) : Reply<T>();
}

/// Calls `start(reply)`, which should move the reply into a message. If `start` throws before that,
/// the request fails with the exception.
template <class T, class Start>
void start_request(const Endpoint& target, const char* operation, const Endpoint* worker,
                   Reply<T> reply, Start& start) noexcept {
  try {
    if (Watcher* watcher = target.watcher()) [[unlikely]] {
      reply = watched(*watcher, operation, worker, reply);
    }
    if (reply) start(reply);
  } catch (...) {
    reply.fail(std::current_exception());
  }
}

/// The name of the operation that a destructor blocks on. Schedulers recognise it, because a
/// destructor must neither fail nor hang.
inline constexpr const char* destruction = "destruction";

/// Implements a blocking call: sends a request with `start(Reply<T>&)`, waits, and returns the
/// answer or throws its error.
template <class T, class Start>
T block(Endpoint& endpoint, const char* operation, Start start) {
  struct Call final : Waiter, Completion<T> {
    Call(Endpoint& endpoint, const char* name, Start& function)
        : Waiter(name), target(endpoint), start(function) {
      this->caller_waits = true;
    }
    void begin() noexcept override {
      start_request(target, this->operation, nullptr, Reply<T>(this, target.open_request()), start);
    }
    void complete(std::exception_ptr failure, Stored<T> result) noexcept override {
      error = std::move(failure);
      value = std::move(result);
      target.close_request();
      wake();
    }
    Endpoint& target;
    Start& start;
    std::exception_ptr error;
    Stored<T> value{};
  } call(endpoint, operation, start);
  endpoint.process().require_own();
  endpoint.wait(call);
  if (call.error) {
    endpoint.note_heard(call.error);
    std::rethrow_exception(call.error);
  }
  if constexpr (!std::is_void_v<T>) return std::move(call.value);
}

}  // namespace troupe::detail
