#pragma once

#include <troupe/batcher.hpp>

namespace troupe::detail {

/// With limits of 1, 2 and 5 times each power of ten, from 10 microseconds to 50 seconds.
LatencyHistogram empty_histogram();
void record_in(LatencyHistogram& histogram, std::chrono::nanoseconds duration);

/// How long a row has taken of late. It carries over a swap, as a new version's first batches also
/// plan, and say little.
class Pace {
 public:
  void measure(std::int64_t rows, std::chrono::nanoseconds duration) {
    constexpr double memory = 0.9;
    rows_ = (memory * rows_) + static_cast<double>(rows);
    seconds_ = (memory * seconds_) + std::chrono::duration<double>(duration).count();
    ++batches_;
  }

  /// 0 until there are enough batches that the first ones' planning does not decide it.
  double seconds_per_row() const { return batches_ >= 4 && rows_ > 0 ? seconds_ / rows_ : 0; }

 private:
  std::int64_t batches_ = 0;
  // Sums over batches, in which older ones count less.
  double rows_ = 0;
  double seconds_ = 0;
};

}  // namespace troupe::detail
