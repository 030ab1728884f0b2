#pragma once

#include <concepts>
#include <memory>
#include <string>
#include <type_traits>

#include <troupe/parent.hpp>

namespace troupe {

struct BlockingPoolOptions {
  int threads = 1;  ///< The most that it starts, from 1 to 4,096. They are beyond the budget.
  std::string name = "blocking";
};

/// Threads for code that can only block, such as a simulator's. They start as they are needed, and
/// end when the pool stops, which waits for the calls that are running. Copies refer to the same
/// pool and may be used from any thread.
class BlockingPool {
 public:
  explicit BlockingPool(const Parent& parent, const BlockingPoolOptions& options = {});

  /// Calls `function` on one of the threads, in order of arrival, and completes with its result.
  /// It can be cancelled until it has started. The result must be default-constructible. What
  /// `function` throws comes out as it is.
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
