#pragma once

#include <concepts>
#include <cstddef>
#include <functional>
#include <type_traits>
#include <utility>

#include <boost/asio/deferred.hpp>

#include <troupe/async.hpp>

namespace troupe {
namespace detail {

/// Whether `T` is an awaitable or a deferred operation, which does nothing until it is awaited.
template <class T>
inline constexpr bool is_lazy = boost::asio::is_deferred<T>::value;
template <class T, class Executor>
inline constexpr bool is_lazy<boost::asio::awaitable<T, Executor>> = true;

/// A function of yours that troupe calls from code that cannot await. Unlike `std::function`, it
/// refuses at compile time a function that returns a `Task`, since that task would never run.
template <class Argument>
class PlainFunction : public std::function<void(Argument)> {
 public:
  PlainFunction() = default;
  PlainFunction(std::nullptr_t) {}
  template <std::invocable<Argument> Function>
    requires(!std::same_as<Function, PlainFunction> &&
             !is_lazy<std::invoke_result_t<Function&, Argument>>)
  PlainFunction(Function body) : std::function<void(Argument)>(std::move(body)) {}

  template <std::invocable<Argument> Function>
    requires is_lazy<std::invoke_result_t<Function&, Argument>>
  PlainFunction(Function) = delete;  // Its Task would never run. Start a worker from it instead.
};

}  // namespace detail

template <class Signature>
class Callback;

/// A function of yours that a worker calls. It returns a `Result` or, to await things, a `Task`
/// of one. If `Result` is void, it may return any `Task<T>`. It must not block.
template <class Result, class Argument>
class Callback<Result(Argument)> {
 public:
  Callback() = default;

  template <std::invocable<Argument> Function>
    requires(!std::same_as<Function, Callback>)
  Callback(Function function) {
    using Returned = std::invoke_result_t<Function&, Argument>;
    TROUPE_DETAIL_NEEDS_COROUTINES_IF(detail::is_lazy<Returned>);
    if constexpr (std::same_as<Returned, Task<Result>>) {
      function_ = std::move(function);
    } else if constexpr (boost::asio::is_deferred<Returned>::value) {
      // Boost 1.81 cannot await a deferred call that has both an exception and a result.
      function_ = [function = std::move(function)](Argument argument) mutable -> Task<Result> {
        co_return static_cast<Result>(
            co_await function(std::forward<Argument>(argument))(DefaultToken()));
      };
    } else if constexpr (detail::is_lazy<Returned>) {
      function_ = [function = std::move(function)](Argument argument) mutable -> Task<Result> {
        co_return static_cast<Result>(co_await function(std::forward<Argument>(argument)));
      };
    } else {
      function_ = [function = std::move(function)](Argument argument) mutable -> Task<Result> {
        co_return static_cast<Result>(function(std::forward<Argument>(argument)));
      };
    }
  }

  explicit operator bool() const noexcept { return static_cast<bool>(function_); }
  Task<Result> operator()(Argument argument) const {
    return function_(std::forward<Argument>(argument));
  }

 private:
  std::function<Task<Result>(Argument)> function_;
};

}  // namespace troupe
