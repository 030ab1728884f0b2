#pragma once

#include <utility>

#include <boost/asio/awaitable.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/version.hpp>

#include <troupe/detail/initiate.hpp>

#ifdef TROUPE_DETAIL_BOOST_MINOR
static_assert(BOOST_VERSION / 100 % 1000 == TROUPE_DETAIL_BOOST_MINOR,
              "this troupe was built with another Boost. Use that one, or build troupe with yours");
#endif

/// A call that can wait comes in two forms.
///
/// `async_name(..., token)` takes any Asio completion token, and is awaitable by default. It
/// completes exactly once, with `(std::exception_ptr, T)`, on the handler's executor or, if the
/// handler has none, on the runtime's threads. Any kind of Asio cancellation makes the call fail
/// with `Errc::cancelled` and have no effect, unless it has already taken effect.
///
/// `name(...)` blocks the calling thread, which must be a plain thread: one that does not belong to
/// the runtime. On one of the runtime's threads it throws `Errc::would_deadlock`.
///
/// A call that only a worker can make has no blocking form. A call whose comment says that it
/// blocks has no asynchronous form.
namespace troupe {

/// A coroutine, such as a worker's body.
template <class T = void>
using Task = boost::asio::awaitable<T>;

/// The token that makes an `async_` call awaitable. The call starts only when it is awaited.
using DefaultToken = boost::asio::use_awaitable_t<>;

/// An Asio token for `(std::exception_ptr, T)`, or for `(std::exception_ptr)` if `T` is void.
template <class Token, class T>
concept CompletionFor =
    boost::asio::completion_token_for<Token, typename detail::SignatureOf<T>::Type>;

}  // namespace troupe
