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

/// One record whose tensors have a new first axis, with a row from each of `records`. There must
/// be at least one, and all must have the same types.
Record stack_records(std::span<const Record> records);

enum class QueueOrder : std::uint8_t {
  fifo,
  shuffle,   ///< Any record that it holds, at random.
  priority,  ///< The record whose first tensor, a single number, is lowest. Ties go oldest first.
};

struct QueueOptions {
  std::int64_t capacity = 16;  ///< In records. At least 1.
  QueueOrder order = QueueOrder::fifo;
  /// Until the queue is closed, a pop leaves this many records behind, to mix with later ones.
  std::int64_t min_after_pop = 0;
  std::uint64_t seed = 0;  ///< For shuffling.
  std::string name = "queue";
  /// In a `Cluster`, the rank that holds it. Any other that gives the same name and rank gets a
  /// handle to that queue, whose calls wait until it has been made. Its holder's options count.
  std::optional<int> rank;
};

/// A bounded channel of records. It owns no thread. Copies refer to the same queue and may be used
/// from any thread.
///
/// Pushes are served in order of arrival, and so are pops. Each moves all of its records or none,
/// and can ask for at most `capacity - min_after_pop`. Once the queue is closed, a push fails with
/// `Errc::closed`, and so does a pop that cannot be served, unless `close` was given an error.
class Queue {
 public:
  explicit Queue(const Parent& parent, const QueueOptions& options = {});

  /// The same queue, with calls that fail with `Errc::deadline_exceeded` after waiting that long.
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

  /// Completes once there is room for all of them.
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

  /// Exactly `count` records, which must be at least 1.
  template <CompletionFor<std::vector<Record>> Token = DefaultToken>
  auto async_pop_many(std::int64_t count, Token&& token = {}) const {
    return async_take(count, count, std::forward<Token>(token));
  }
  std::vector<Record> pop_many(std::int64_t count) const { return take(count, count); }

  /// As `pop_many`, but once the queue is closed it takes what is left, if that is not nothing.
  template <CompletionFor<std::vector<Record>> Token = DefaultToken>
  auto async_pop_up_to(std::int64_t count, Token&& token = {}) const {
    return async_take(1, count, std::forward<Token>(token));
  }
  std::vector<Record> pop_up_to(std::int64_t count) const { return take(1, count); }

  /// Refuses further pushes. Records already queued can still be popped. Pops that cannot be served
  /// then fail with `error`, if there is one. The first call counts.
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
