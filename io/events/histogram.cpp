#include <algorithm>
#include <cmath>
#include <limits>
#include <protozero/pbf_writer.hpp>
#include <vector>

#include "engine/tensor/fail.hpp"
#include "io/events/event.hpp"

namespace troupe::detail {
namespace {

constexpr std::size_t bucket_count = 30;  // As many as TensorBoard draws.

template <class Visit>
void for_each_finite(const Tensor& values, Visit visit) {
  visit_dtype(values.dtype(), [&]<class T>(T) {
    for (const T value : values.values<T>()) {
      if (std::isfinite(static_cast<double>(value))) visit(static_cast<double>(value));
    }
  });
}

}  // namespace

BinnedHistogram bin_evenly(const Tensor& values) {
  double low = std::numeric_limits<double>::infinity();
  double high = -low;
  double sum = 0;
  double sum_of_squares = 0;
  std::int64_t count = 0;
  for_each_finite(values, [&](double value) {
    low = std::min(low, value);
    high = std::max(high, value);
    sum += value;
    sum_of_squares += value * value;
    ++count;
  });
  if (count == 0) low = high = 0;

  const double half_range = (high / 2) - (low / 2);  // The whole range can overflow.
  std::vector<double> counts(half_range > 0 ? bucket_count : 1);
  std::vector<double> limits(counts.size());
  const auto buckets = static_cast<double>(counts.size());
  for (std::size_t i = 0; i < limits.size(); ++i)
    limits[i] = std::lerp(low, high, static_cast<double>(i + 1) / buckets);
  for_each_finite(values, [&](double value) {
    const double position = half_range > 0 ? ((value / 2) - (low / 2)) / half_range * buckets : 0;
    ++counts[std::min(static_cast<std::size_t>(position), counts.size() - 1)];
  });
  return {low,
          high,
          static_cast<double>(count),
          sum,
          sum_of_squares,
          std::move(limits),
          std::move(counts)};
}

std::string encode_histogram(const BinnedHistogram& histogram) {
  const auto& [low, high, count, sum, sum_of_squares, limits, counts] = histogram;
  if (limits.size() != counts.size()) {
    fail(Errc::invalid_argument, "a histogram needs one limit for each count, not {} for {}",
         limits.size(), counts.size());
  }
  std::string message;
  protozero::pbf_writer writer(message);
  int field = 0;  // HistogramProto numbers its fields in this order.
  for (const double number : {low, high, count, sum, sum_of_squares}) {
    writer.add_double(++field, number);
  }
  writer.add_packed_double(++field, limits.begin(), limits.end());
  writer.add_packed_double(++field, counts.begin(), counts.end());
  return message;
}

}  // namespace troupe::detail
