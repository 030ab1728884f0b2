#include "actors/jobs/serving/wait_estimator.hpp"

#include <algorithm>
#include <bit>
#include <utility>

namespace troupe::detail {
namespace {

constexpr std::int64_t min_measured_batches = 4;
constexpr double weight_of_earlier_batches = 0.9;

/// A request with no elements still takes time.
std::int64_t counted_size(std::int64_t bytes) { return std::max<std::int64_t>(bytes, 1); }

int size_class_of(std::int64_t bytes) {
  return static_cast<int>(std::bit_width(static_cast<std::uint64_t>(counted_size(bytes))));
}

}  // namespace

bool WaitEstimator::SizeClass::is_measured() const { return batches >= min_measured_batches; }

void WaitEstimator::add(std::int64_t bytes) {
  SizeClass& similar = classes_[size_class_of(bytes)];
  ++similar.waiting;
  similar.waiting_bytes += counted_size(bytes);
}

void WaitEstimator::remove(std::int64_t bytes) {
  SizeClass& similar = classes_.at(size_class_of(bytes));
  --similar.waiting;
  similar.waiting_bytes -= counted_size(bytes);
}

void WaitEstimator::measure(std::int64_t bytes, double seconds, std::uint64_t batch) {
  SizeClass& similar = classes_.at(size_class_of(bytes));
  if (std::exchange(similar.last_batch, batch) != batch) {
    ++similar.batches;
    for (double* sum : {&similar.requests, &similar.bytes, &similar.seconds})
      *sum *= weight_of_earlier_batches;
  }
  if (similar.batches == 1) return;  // The first batch's time includes compiling its plan.
  similar.requests += 1;
  similar.bytes += static_cast<double>(counted_size(bytes));
  similar.seconds += seconds;
}

void WaitEstimator::copy_measurements(const WaitEstimator& other) {
  for (const auto& [bits, theirs] : other.classes_) {
    SizeClass& own = classes_[bits];
    if (own.is_measured() || !theirs.is_measured()) continue;
    own = {own.waiting,     own.waiting_bytes, theirs.batches, own.last_batch,
           theirs.requests, theirs.bytes,      theirs.seconds};
  }
}

double WaitEstimator::seconds_for(std::int64_t bytes) const {
  const int own = size_class_of(bytes);
  double seconds = 0;
  for (const auto& [bits, similar] : classes_) {
    if (bits > own) break;
    if (!similar.is_measured()) continue;
    seconds = bits == own ? similar.seconds_per_byte() * static_cast<double>(counted_size(bytes))
                          : similar.seconds / similar.requests;
  }
  return seconds;
}

double WaitEstimator::seconds_waiting(double max_each) const {
  double total = 0;
  for (const auto& [bits, similar] : classes_) {
    if (similar.waiting == 0) continue;
    const double each = seconds_for(similar.waiting_bytes / similar.waiting);
    total += static_cast<double>(similar.waiting) * std::min(each, max_each);
  }
  return total;
}

}  // namespace troupe::detail
