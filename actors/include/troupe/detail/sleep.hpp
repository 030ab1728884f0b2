#pragma once

#include <chrono>
#include <memory>

#include <troupe/async.hpp>

// What `Runtime::async_sleep` and `Worker::async_sleep` share.
namespace troupe::detail {

void start_sleep(Endpoint& sleep_service, std::chrono::nanoseconds duration, Reply<void>& reply);

template <class Token>
auto async_sleep(const std::shared_ptr<Endpoint>& sleep_service, std::chrono::nanoseconds duration,
                 Token&& token) {
  return initiate<void>(
      sleep_service, "sleep",
      [target = sleep_service.get(), duration](auto& reply) {
        start_sleep(*target, duration, reply);
      },
      std::forward<Token>(token));
}

}  // namespace troupe::detail
