#pragma once

#include <chrono>
#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <troupe/parent.hpp>
#include <troupe/tensor.hpp>

namespace troupe {
namespace detail {
class QueueService;
}

/// Tensors that travel together, such as an image and its label.
using Record = std::vector<Tensor>;

/// Stacks `records` into one record, whose tensors have a new first axis with one row for each of
/// them. There must be at least one record, and all must have the same tensor types.
Record stack_records(std::span<const Record> records);

enum class QueueOrder : std::uint8_t {
  fifo,
  shuffle,  ///< A pop takes a record at random.
  /// A pop takes the record whose first tensor, a single number, is lowest. Among equal numbers it
  /// takes the oldest record.
  priority,
};

struct QueueOptions {
  std::int64_t capacity = 16;  ///< In records. At least 1.
  QueueOrder order = QueueOrder::fifo;
  /// Until the queue is closed, a pop leaves at least this many records in it, so that a shuffling
  /// queue can mix them with later records.
  std::int64_t min_after_pop = 0;
  std::uint64_t seed = 0;  ///< For shuffling.
  std::string name = "queue";
  /// In a `Cluster`, the rank that holds the queue. Another rank that gives the same `name` and
  /// `rank` gets a handle to that queue, and its calls wait until the holder has created the queue.
  /// Only the holder's values of the other options have an effect.
  std::optional<int> rank{};
};

/// A bounded channel of records. It owns no thread. Copies refer to the same queue and may be used
/// from any thread.
///
/// Pushes are served in order of arrival, and so are pops. A call moves all of its records or none,
/// and can move at most `capacity - min_after_pop` records. Once the queue is closed, a push fails
/// with `Errc::closed`. A pop for which too few records are left then fails with the error that was
/// given to `close`, or else with `Errc::closed`.
class Queue {
 public:
  explicit Queue(const Parent& parent, const QueueOptions& options = {});

  /// Returns a handle to the same queue, whose calls fail with `Errc::deadline_exceeded` once they
  /// have waited for `timeout`.
  Queue within(std::chrono::nanoseconds timeout) const;

  /// Completes once there is room.
  template <CompletionFor<void> Token = DefaultToken>
  auto async_push(Record record, Token&& token = {}) const {
    return detail::initiate<void>(
        actor_, "push",
        [actor = actor_.get(), timeout = timeout_, record = std::move(record)](
            auto& reply) mutable { start_push(*actor, timeout, std::move(record), reply); },
        std::forward<Token>(token));
  }
  void push(Record record) const;

  /// Completes once there is room for all of `records`.
  template <CompletionFor<void> Token = DefaultToken>
  auto async_push_many(std::vector<Record> records, Token&& token = {}) const {
    return detail::initiate<void>(
        actor_, "push",
        [self = *this, records = std::move(records)](auto& reply) mutable {
          self.start_push_many(std::move(records), reply);
        },
        std::forward<Token>(token));
  }
  void push_many(std::vector<Record> records) const;

  /// Completes once there is a record.
  template <CompletionFor<Record> Token = DefaultToken>
  auto async_pop(Token&& token = {}) const {
    return detail::initiate<Record>(
        actor_, "pop",
        [actor = actor_.get(), timeout = timeout_](auto& reply) {
          start_pop(*actor, timeout, reply);
        },
        std::forward<Token>(token));
  }
  Record pop() const;

  /// Takes exactly `count` records. `count` must be at least 1.
  template <CompletionFor<std::vector<Record>> Token = DefaultToken>
  auto async_pop_many(std::int64_t count, Token&& token = {}) const {
    return async_take(count, count, std::forward<Token>(token));
  }
  std::vector<Record> pop_many(std::int64_t count) const { return take(count, count); }

  /// Like `pop_many`, except that a closed queue gives its remaining records even if they are fewer
  /// than `count`. It fails if the closed queue is empty.
  template <CompletionFor<std::vector<Record>> Token = DefaultToken>
  auto async_pop_up_to(std::int64_t count, Token&& token = {}) const {
    return async_take(1, count, std::forward<Token>(token));
  }
  std::vector<Record> pop_up_to(std::int64_t count) const { return take(1, count); }

  /// Refuses further pushes. Records already queued can still be popped. If `error` is given, pops
  /// that cannot be served fail with it. Only the first call has an effect.
  void close(std::exception_ptr error = nullptr) const;

 private:
  friend detail::QueueService;

  template <class Token>
  auto async_take(std::int64_t least, std::int64_t most, Token&& token) const {
    return detail::initiate<std::vector<Record>>(
        actor_, "pop",
        [self = *this, least, most](auto& reply) { self.start_take(least, most, reply); },
        std::forward<Token>(token));
  }
  std::vector<Record> take(std::int64_t least, std::int64_t most) const;
  static void start_push(detail::Endpoint& actor, std::chrono::nanoseconds timeout, Record record,
                         detail::Reply<void>& reply);
  void start_push_many(std::vector<Record> records, detail::Reply<void>& reply) const;
  static void start_pop(detail::Endpoint& actor, std::chrono::nanoseconds timeout,
                        detail::Reply<Record>& reply);
  void start_take(std::int64_t least, std::int64_t most,
                  detail::Reply<std::vector<Record>>& reply) const;

  std::shared_ptr<detail::Endpoint> actor_;
  std::chrono::nanoseconds timeout_ = std::chrono::nanoseconds::max();
};

}  // namespace troupe
