#pragma once

#include <troupe/batcher.hpp>

namespace troupe::detail {

/// A histogram with limits of 1, 2 and 5 times each power of ten, from 10 microseconds to 50
/// seconds.
LatencyHistogram empty_histogram();
void record_in(LatencyHistogram& histogram, std::chrono::nanoseconds duration);

}  // namespace troupe::detail
