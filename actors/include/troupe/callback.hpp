#pragma once

#include <concepts>
#include <functional>
#include <type_traits>
#include <utility>

#include <troupe/async.hpp>

namespace troupe {

template <class Signature>
class Callback;

/// A function of yours that a worker calls. It returns a `Result` or, to await things, a
/// `Task<Result>`. It must not block.
template <class Result, class Argument>
class Callback<Result(Argument)> {
 public:
  Callback() = default;

  template <std::invocable<Argument> Function>
    requires(!std::same_as<Function, Callback>)
  Callback(Function function) {
    if constexpr (std::same_as<std::invoke_result_t<Function&, Argument>, Task<Result>>) {
      function_ = std::move(function);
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
