#pragma once

// g++ before 13 destroys the temporaries of a `co_await` expression twice, with no warning. With
// such a compiler, these macros make it an error to run a user's coroutine on troupe. Blocking
// calls and callbacks are safe, and still compile.
#if defined(__GNUC__) && !defined(__clang__) && __GNUC__ < 13

#include <string_view>

#define TROUPE_DETAIL_UNSAFE_COROUTINES                                                           \
  "this g++ miscompiles coroutines. Compile this file with clang 19 (apt-get install clang-19), " \
  "or with g++ 13 or later"

/// Marks a function that can only be used with coroutines.
#define TROUPE_DETAIL_NEEDS_COROUTINES [[gnu::unavailable(TROUPE_DETAIL_UNSAFE_COROUTINES)]]
/// Fails a template's instantiation if the condition holds.
#define TROUPE_DETAIL_NEEDS_COROUTINES_IF(...) \
  static_assert(!(__VA_ARGS__), TROUPE_DETAIL_UNSAFE_COROUTINES)

namespace troupe::detail {

/// Whether an Asio handler resumes a coroutine. Adaptors such as `as_tuple` can wrap a handler to
/// any depth, so this searches the name of the type.
template <class Handler>
consteval bool resumes_coroutine() {
  const std::string_view name = __PRETTY_FUNCTION__;
  return name.find("::awaitable_handler<") != name.npos ||
         name.find("::awaitable_async_op_handler<") != name.npos;
}

}  // namespace troupe::detail

#else

#define TROUPE_DETAIL_NEEDS_COROUTINES
#define TROUPE_DETAIL_NEEDS_COROUTINES_IF(...) static_assert(true)

#endif
