#pragma once

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/io_context.hpp>

#include <troupe/async.hpp>

namespace troupe::test {

/// Runs `task` to its end on a loop of its own. `turns` gets the number of handlers that this took.
template <class T>
T complete(Task<T> task, std::size_t* turns = nullptr) {
  boost::asio::io_context loop(1);
  std::exception_ptr failure;
  T result;
  boost::asio::co_spawn(loop, std::move(task), [&](const std::exception_ptr& error, T value) {
    failure = error;
    result = std::move(value);
  });
  const std::size_t handlers = loop.run();
  if (turns != nullptr) *turns = handlers;
  if (failure) std::rethrow_exception(failure);
  return result;
}

}  // namespace troupe::test
