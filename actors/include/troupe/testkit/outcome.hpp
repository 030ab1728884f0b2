#pragma once

#include <chrono>
#include <exception>
#include <memory>
#include <optional>
#include <tuple>

#include <boost/asio/bind_cancellation_slot.hpp>
#include <boost/asio/cancellation_signal.hpp>

#include <troupe/async.hpp>

namespace troupe::detail {

class StageHost;

struct OutcomeState {
  explicit OutcomeState(std::shared_ptr<StageHost> stage) : host(std::move(stage)) {}

  void complete(std::exception_ptr failure);
  /// Runs the stage until the operation is complete, and throws the operation's error, if any.
  void await();

  std::shared_ptr<StageHost> host;
  boost::asio::cancellation_signal signal;
  std::optional<std::chrono::nanoseconds> completed_at;
  std::exception_ptr error;
};

/// The token that `Stage::capture` gives.
struct Capture {
  std::shared_ptr<StageHost> host;
};

}  // namespace troupe::detail

namespace troupe::testkit {

/// The result of an operation that was given `stage.capture()` as its completion token. It plays
/// the part of a future on a stage. Copies refer to the same result.
template <class T = void>
class Outcome {
 public:
  bool is_done() const noexcept { return state_->completed_at.has_value(); }
  bool succeeded() const noexcept { return is_done() && !state_->error; }
  /// Null unless the operation has failed.
  const std::exception_ptr& error() const noexcept { return state_->error; }
  std::optional<Errc> error_code() const {
    return error() ? std::optional(Error::blame({}, error()).code()) : std::nullopt;
  }
  /// The value of `Stage::elapsed` when the operation completed.
  std::optional<std::chrono::nanoseconds> completed_at() const noexcept {
    return state_->completed_at;
  }

  /// Runs the stage until the operation is done. Returns the operation's value, or throws its
  /// error.
  decltype(auto) get() const {
    state_->await();
    if constexpr (!std::is_void_v<T>) return std::as_const(state_->value);
  }

  /// Cancels the call, as Asio's terminal cancellation does.
  void cancel() const { state_->signal.emit(boost::asio::cancellation_type::terminal); }

 private:
  template <class, boost::asio::completion_signature...>
  friend class boost::asio::async_result;

  struct State : detail::OutcomeState {
    using OutcomeState::OutcomeState;
    detail::Stored<T> value{};
  };

  explicit Outcome(const detail::Capture& token) : state_(std::make_shared<State>(token.host)) {}

  std::shared_ptr<State> state_;
};

}  // namespace troupe::testkit

template <class... Values>
class boost::asio::async_result<troupe::detail::Capture, void(std::exception_ptr, Values...)> {
 public:
  template <class Initiation, class... Arguments>
  static auto initiate(Initiation&& initiation, const troupe::detail::Capture& token,
                       Arguments&&... arguments) {
    troupe::testkit::Outcome<Values...> outcome(token);
    auto handler = [state = outcome.state_](std::exception_ptr error, Values... values) {
      ((state->value = std::move(values)), ...);
      state->complete(std::move(error));
    };
    std::forward<Initiation>(initiation)(
        bind_cancellation_slot(outcome.state_->signal.slot(), std::move(handler)),
        std::forward<Arguments>(arguments)...);
    return outcome;
  }
};
