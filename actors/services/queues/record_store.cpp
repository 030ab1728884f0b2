#include "actors/services/queues/record_store.hpp"

#include <cmath>

#include "engine/tensor/fail.hpp"
#include "engine/tensor/storage.hpp"

namespace troupe::detail {
namespace {

long double priority_of(const Record& record) {
  return visit_dtype(record[0].dtype(),
                     [&]<class T>(T) -> long double { return record[0].item<T>(); });
}

}  // namespace

bool RecordStore::goes_later(const Item& a, const Item& b) {
  return std::tie(a.priority, a.arrival) > std::tie(b.priority, b.arrival);
}

void RecordStore::check(const Record& record) const {
  if (order_ != QueueOrder::priority) return;
  if (record.empty() || record[0].size() != 1 || std::isnan(priority_of(record))) {
    fail(Errc::invalid_argument,
         "in a priority queue, a record must start with one number that is not NaN");
  }
}

void RecordStore::put(Record record) {
  const long double priority = order_ == QueueOrder::priority ? priority_of(record) : 0;
  bytes_ += total_bytes(record);
  items_.push_back({std::move(record), priority, arrivals_++});
  if (order_ == QueueOrder::priority) std::ranges::push_heap(items_, goes_later);
}

Record RecordStore::take() {
  Record record;
  if (order_ == QueueOrder::shuffle) {
    record = shuffler_.take_from(items_).record;
  } else if (order_ == QueueOrder::priority) {
    std::ranges::pop_heap(items_, goes_later);
    record = std::move(items_.back().record);
    items_.pop_back();
  } else {
    record = std::move(items_.front().record);
    items_.pop_front();
  }
  bytes_ -= total_bytes(record);
  return record;
}

void RecordStore::clear() {
  items_.clear();
  bytes_ = 0;
}

}  // namespace troupe::detail
