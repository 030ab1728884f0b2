#pragma once

#include <deque>
#include <vector>

#include <troupe/queue.hpp>

#include "actors/services/queues/shuffler.hpp"

namespace troupe::detail {

/// Holds a queue's records, and gives them out in the queue's `QueueOrder`.
class RecordStore {
 public:
  explicit RecordStore(const QueueOptions& options)
      : order_(options.order), shuffler_({options.seed, 0}) {}

  std::int64_t size() const { return std::ssize(items_); }
  std::int64_t bytes() const { return bytes_; }

  /// Throws if the order is by priority and `record` has no valid priority.
  void check(const Record& record) const;
  void put(Record record);
  Record take();
  void clear();

 private:
  struct Item {
    Record record;
    long double priority;  // A `long double` represents every i64 exactly.
    std::uint64_t arrival;
  };

  static bool goes_later(const Item& a, const Item& b);

  QueueOrder order_;
  Shuffler shuffler_;
  std::deque<Item> items_;  // A heap, if the order is by priority.
  std::uint64_t arrivals_ = 0;
  std::int64_t bytes_ = 0;
};

}  // namespace troupe::detail
