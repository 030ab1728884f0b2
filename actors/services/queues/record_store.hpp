#pragma once

#include <deque>
#include <vector>

#include <troupe/queue.hpp>

#include "actors/services/queues/shuffler.hpp"

namespace troupe::detail {

/// A queue's records, and the rule for which goes next.
class RecordStore {
 public:
  explicit RecordStore(const QueueOptions& options)
      : order_(options.order), shuffler_({options.seed, 0}) {}

  std::int64_t size() const { return std::ssize(items_); }
  std::int64_t bytes() const { return bytes_; }

  /// Throws if `record` cannot be put in order.
  void check(const Record& record) const;
  void put(Record record);
  Record take();
  void clear();

 private:
  struct Item {
    Record record;
    long double priority;  // Holds every i64 exactly.
    std::uint64_t arrival;
  };

  static bool goes_later(const Item& a, const Item& b);

  QueueOrder order_;
  Shuffler shuffler_;
  std::deque<Item> items_;  // For priorities, a heap.
  std::uint64_t arrivals_ = 0;
  std::int64_t bytes_ = 0;
};

}  // namespace troupe::detail
