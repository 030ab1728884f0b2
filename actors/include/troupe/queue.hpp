#pragma once

#include <cstddef>
#include <exception>
#include <memory>
#include <vector>

#include <troupe/runtime.hpp>
#include <troupe/tensor.hpp>

namespace troupe {

/// Tensors that travel together, such as images and their labels.
using Record = std::vector<Tensor>;

struct QueueOptions {
  std::size_t capacity = 16;  ///< In records. At least 1.
};

/// A bounded first-in, first-out channel of records. It owns no thread.
/// Copies refer to the same queue and may be used from any thread.
class Queue {
 public:
  explicit Queue(Runtime& runtime, QueueOptions options = {});

  /// Completes once there is room. Fails with `Errc::closed` if the queue closes first.
  template <CompletionFor<void> Token = DefaultToken>
  auto async_push(Record record, Token&& token = {}) const {
    return detail::initiate<void>(
        actor_,
        [self = *this, record = std::move(record)](auto& reply) mutable {
          self.start_push(std::move(record), reply);
        },
        std::forward<Token>(token));
  }
  void push(Record record) const;

  /// Takes the oldest record. Once the queue is closed and empty, it fails with the error given
  /// to `close`, or else with `Errc::closed`.
  template <CompletionFor<Record> Token = DefaultToken>
  auto async_pop(Token&& token = {}) const {
    return detail::initiate<Record>(
        actor_, [self = *this](auto& reply) { self.start_pop(reply); }, std::forward<Token>(token));
  }
  Record pop() const;

  /// Refuses further pushes. Records already queued can still be popped. The first call counts.
  void close(std::exception_ptr error = nullptr) const;

 private:
  void start_push(Record record, detail::Reply<void>& reply) const;
  void start_pop(detail::Reply<Record>& reply) const;

  std::shared_ptr<detail::Endpoint> actor_;
};

}  // namespace troupe
