#pragma once

#include <cstdint>
#include <map>

namespace troupe::detail {

/// Estimates how long a batcher's waiting requests will take to run, from the sizes of their
/// inputs.
///
/// A model's time is seldom in proportion to its input: small requests are mostly overhead, and
/// attention is quadratic. So requests are grouped in size classes, each a factor of two wide, and
/// a request is estimated from the measurements of its own class. If that class has too few, the
/// estimate is the mean time of the nearest smaller class that has enough. That is a lower bound,
/// so no request is refused on a guess.
class WaitEstimator {
 public:
  /// A request of that size has joined the queue, or has left it.
  void add(std::int64_t bytes);
  void remove(std::int64_t bytes);
  /// Records a request's share of its batch's running time. Batches are numbered from 1.
  void measure(std::int64_t bytes, double seconds, std::uint64_t batch);
  /// Takes the measurements of `other`, for the sizes of which this has too few.
  void copy_measurements(const WaitEstimator& other);

  /// The estimate for one request of that size, or 0 if nothing is known.
  double seconds_for(std::int64_t bytes) const;
  /// The sum of the waiting requests' estimates, each capped at `max_each`.
  double seconds_waiting(double max_each) const;

 private:
  struct SizeClass {
    bool is_measured() const;
    double seconds_per_byte() const { return seconds / bytes; }

    std::int64_t waiting = 0;
    std::int64_t waiting_bytes = 0;
    std::int64_t batches = 0;
    std::uint64_t last_batch = 0;
    // Sums over the measured requests, which decay with each new batch.
    double requests = 0;
    double bytes = 0;
    double seconds = 0;
  };

  std::map<int, SizeClass> classes_;  // By the bit width of the size in bytes.
};

}  // namespace troupe::detail
