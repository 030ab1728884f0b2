#pragma once

#include <boost/asio/post.hpp>
#include <cstddef>

#include <troupe/async.hpp>

// Work on a large body is done in turns, between which the event loop serves its other clients.
namespace troupe::server {

/// The text that one turn parses, writes or compresses. That takes at most about a millisecond.
inline constexpr std::size_t turn_bytes = 32 << 10;
/// The bytes that one turn copies.
inline constexpr std::size_t turn_copy_bytes = 1 << 20;

/// Lets the loop's other handlers run. It throws if the coroutine has been cancelled.
inline Task<> next_turn() {
  const auto executor = co_await boost::asio::this_coro::executor;
  co_await boost::asio::post(executor, boost::asio::use_awaitable);
}

}  // namespace troupe::server
