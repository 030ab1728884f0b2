#pragma once

#include <cstdint>
#include <map>

namespace troupe::detail {

/// The requests that wait in a batcher, and how long they will take.
///
/// A model's time is seldom in proportion to its input: small requests are mostly overhead, and
/// attention is quadratic. So a request is estimated only from others within a factor of two of its
/// size. A size with too few measurements takes as long as the largest smaller one that has enough,
/// which is the least that it can take, so no request is refused on a guess.
class Backlog {
 public:
  void add(std::int64_t bytes);
  void remove(std::int64_t bytes);
  /// Notes what a request of that size took of its batch's time. Batches are numbered from 1.
  void measure(std::int64_t bytes, double seconds, std::uint64_t batch);

  double seconds_for(std::int64_t bytes) const;
  /// The sum over the waiting requests, of which none counts for more than `most_for_each`.
  double seconds_waiting(double most_for_each) const;

 private:
  struct SizeClass {
    bool is_measured() const;
    double seconds_per_byte() const { return seconds / bytes; }

    std::int64_t waiting = 0;
    std::int64_t waiting_bytes = 0;
    std::int64_t batches = 0;
    std::uint64_t last_batch = 0;
    // Sums over requests, in which those of older batches count less.
    double requests = 0;
    double bytes = 0;
    double seconds = 0;
  };

  std::map<int, SizeClass> classes_;  // By the bits of the size.
};

}  // namespace troupe::detail
