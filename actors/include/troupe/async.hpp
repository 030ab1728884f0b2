#pragma once

#include <utility>

#include <boost/asio/awaitable.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/version.hpp>

#include <troupe/detail/initiate.hpp>

#ifdef TROUPE_BOOST_MINOR
static_assert(BOOST_VERSION / 100 % 1000 == TROUPE_BOOST_MINOR,
              "this troupe was built with another Boost. Use that one, or build troupe with yours");
#endif

/// Everything that can wait comes in two forms.
///
/// `async_name(..., token)` takes any Asio completion token, and is awaitable by default. It
/// completes exactly once, with `(std::exception_ptr, T)`, on the handler's executor or, if the
/// handler has none, on the runtime's threads. Any kind of Asio cancellation makes it fail with
/// `Errc::cancelled` and have no effect, unless it has already taken effect.
///
/// `name(...)` blocks a plain thread. On one of the runtime's threads it throws
/// `Errc::would_deadlock`.
namespace troupe {

template <class T = void>
using Task = boost::asio::awaitable<T>;

using DefaultToken = boost::asio::use_awaitable_t<>;

template <class Token, class T>
concept CompletionFor =
    boost::asio::completion_token_for<Token, typename detail::SignatureOf<T>::Type>;

}  // namespace troupe
