#pragma once

#include <concepts>
#include <memory>
#include <string>
#include <type_traits>

#include <troupe/parent.hpp>

namespace troupe {

struct BlockingPoolOptions {
  /// The most threads that the pool starts, from 1 to 4,096. They do not count towards the
  /// runtime's thread budget.
  int threads = 1;
  std::string name = "blocking";
};

/// Threads for code that can only block, such as a simulator's. They start as they are needed, and
/// end when the pool stops, which waits for the calls that are running. Copies refer to the same
/// pool and may be used from any thread.
class BlockingPool {
 public:
  explicit BlockingPool(const Parent& parent, const BlockingPoolOptions& options = {});

  /// Calls `function` on one of the pool's threads, and completes with its result, which must be
  /// default-constructible. Calls start in order of arrival, and can be cancelled until they start.
  /// An exception from `function` reaches the caller unchanged.
  template <std::invocable Function,
            CompletionFor<std::invoke_result_t<Function>> Token = DefaultToken>
  auto async_run(Function function, Token&& token = {}) const {
    return detail::initiate<std::invoke_result_t<Function>>(
        actor_, "run", running(std::move(function)), std::forward<Token>(token));
  }
  template <std::invocable Function>
  std::invoke_result_t<Function> run(Function function) const {
    return detail::block<std::invoke_result_t<Function>>(*actor_, "run",
                                                         running(std::move(function)));
  }

 private:
  template <class Function>
  auto running(Function function) const {
    return [self = *this, function = std::move(function)](auto& reply) mutable {
      const detail::RequestId id = reply.id();
      self.start_run(id, detail::answering(reply, std::move(function)));
    };
  }
  void start_run(detail::RequestId id, detail::ActionPtr work) const;

  std::shared_ptr<detail::Endpoint> actor_;
};

}  // namespace troupe
