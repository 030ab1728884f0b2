#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <utility>

#include <troupe/async.hpp>

namespace troupe {
namespace detail {

/// The part of a `Request` that does not depend on its result. It owns itself from the sending of
/// the request until the answer, so the `Request` need not outlive the call.
class RequestState : public Waiter, public std::enable_shared_from_this<RequestState> {
 public:
  using Time = std::chrono::steady_clock::time_point;

  explicit RequestState(std::shared_ptr<Endpoint> endpoint);
  virtual ~RequestState() = default;

  /// When a scheduler must return from its `wait` for `waiter`, even if the call is not done.
  static Time deadline_of(const Waiter& waiter) noexcept;

  /// Does nothing after the first time.
  void begin() noexcept final;
  bool wait_for(std::chrono::nanoseconds duration);
  bool start(std::function<void()> on_done);
  void cancel() noexcept;
  void require_success() const;
  const Endpoint& target() const noexcept { return *target_; }

 protected:
  virtual void send(RequestId id) noexcept = 0;
  void finish(std::exception_ptr error) noexcept;

 private:
  const std::shared_ptr<Endpoint> target_;
  std::shared_ptr<RequestState> self_;
  std::optional<RequestId> id_;
  Time deadline_ = Time::max();
  std::function<void()> on_done_;
  // Set by `start` and by the answer. Whichever comes second knows of the other.
  std::atomic<bool> has_met_ = false;
  std::exception_ptr error_;
};

template <class T>
class RequestResult : public RequestState, public Completion<T> {
 public:
  using RequestState::RequestState;
  void complete(std::exception_ptr error, Stored<T> result) noexcept final {
    value = std::move(result);
    finish(std::move(error));
  }

  Stored<T> value{};
};

template <class T, class Start>
class RequestWith final : public RequestResult<T> {
 public:
  RequestWith(std::shared_ptr<Endpoint> endpoint, Start start)
      : RequestResult<T>(std::move(endpoint)), start_(std::move(start)) {
    this->caller_waits = true;
  }

 private:
  void send(RequestId id) noexcept override {
    start_request(this->target(), this->operation, nullptr, Reply<T>(this, id), *start_);
    start_.reset();
  }

  std::optional<Start> start_;
};

}  // namespace detail

/// What every `Request` can do, whatever its result.
class RequestBase {
 public:
  RequestBase(RequestBase&&) noexcept = default;
  RequestBase& operator=(RequestBase&&) = delete;
  /// Cancels the call, and does not wait for it to end.
  ~RequestBase();

  /// Starts the call if it has not started, and blocks until it is done or `duration` has passed.
  /// Returns whether it is done. Meanwhile the thread may do the runtime's work, as in any blocking
  /// call. On a test stage, it always waits until the call is done.
  bool wait_for(std::chrono::nanoseconds duration) { return state_->wait_for(duration); }
  /// Starts the call if it has not started, and returns true if it is done already. Otherwise the
  /// thread that answers will call `on_done`, even after a cancellation. That must be brief, and
  /// must neither throw nor call troupe. Call `start` at most once.
  bool start(std::function<void()> on_done) { return state_->start(std::move(on_done)); }
  bool is_done() const noexcept { return state_->is_done(); }
  /// Makes a call that has started fail with `Errc::cancelled`, unless it has taken effect.
  void cancel() noexcept { state_->cancel(); }

 protected:
  explicit RequestBase(std::shared_ptr<detail::RequestState> state) : state_(std::move(state)) {}
  detail::RequestState& state() const noexcept { return *state_; }

 private:
  std::shared_ptr<detail::RequestState> state_;
};

/// A call that has not started yet, for a host that must stay responsive while it waits, or whose
/// event loop is not Asio's. Limits on waiting requests treat its caller as one that blocks or
/// awaits. One thread at a time may use it.
///
///     Request<NamedTensors> request = predictor.async_run(inputs, use_request);
///     while (!request.wait_for(50ms)) {
///       if (was_interrupted()) request.cancel();
///     }
///     NamedTensors outputs = request.get();
template <class T>
class Request : public RequestBase {
 public:
  explicit Request(std::shared_ptr<detail::RequestResult<T>> made) : RequestBase(std::move(made)) {}

  /// Gives up the result of a call that is done, or throws its error.
  T get() {
    state().require_success();
    if constexpr (!std::is_void_v<T>)
      return std::move(static_cast<detail::RequestResult<T>&>(state()).value);
  }
};

/// The completion token that makes an `async_` call return a `Request`.
struct UseRequest {};
inline constexpr UseRequest use_request;

namespace detail {

template <class T>
struct RequestMaker {
  /// Asio's concept of a token only asks whether this call would compile.
  template <class Initiation>
  static Request<T> initiate(Initiation&& /*unused*/, UseRequest /*token*/) {
    throw Error(Errc::invalid_argument, "use_request is only for troupe's own calls");
  }
  /// It takes the arguments that `detail::initiate` gives to its initiation.
  template <class Initiation, class Start>
  static Request<T> initiate(Initiation&& /*unused*/, UseRequest /*token*/,
                             std::shared_ptr<Endpoint> endpoint, Start start) {
    return Request<T>(
        std::make_shared<RequestWith<T, Start>>(std::move(endpoint), std::move(start)));
  }
};

}  // namespace detail
}  // namespace troupe

template <class T>
class boost::asio::async_result<troupe::UseRequest, void(std::exception_ptr, T)>
    : public troupe::detail::RequestMaker<T> {};
template <>
class boost::asio::async_result<troupe::UseRequest, void(std::exception_ptr)>
    : public troupe::detail::RequestMaker<void> {};
