#include "actors/jobs/serving/latency.hpp"

#include <algorithm>

namespace troupe {

using std::chrono::nanoseconds;

LatencyHistogram detail::empty_histogram() {
  LatencyHistogram histogram;
  for (nanoseconds decade{10'000}; decade <= std::chrono::seconds(10); decade *= 10) {
    for (const int factor : {1, 2, 5}) histogram.buckets.push_back({decade * factor});
  }
  histogram.buckets.push_back({nanoseconds::max()});
  return histogram;
}

void detail::record_in(LatencyHistogram& histogram, nanoseconds duration) {
  ++std::ranges::lower_bound(histogram.buckets, duration, {}, &LatencyHistogram::Bucket::limit)
        ->count;
  ++histogram.count;
  histogram.total += duration;
}

nanoseconds LatencyHistogram::quantile(double share) const {
  std::int64_t within = 0;
  for (const Bucket& bucket : buckets) {
    within += bucket.count;
    if (within > 0 &&
        static_cast<double>(within) >= std::min(share, 1.) * static_cast<double>(count))
      return bucket.limit;
  }
  return {};
}

}  // namespace troupe
