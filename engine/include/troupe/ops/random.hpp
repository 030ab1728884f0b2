#pragma once

#include <cstdint>

#include <troupe/graph.hpp>

namespace troupe {

/// Selects a stream of random numbers. Random ops have no hidden state: the same key gives the
/// same numbers, at any thread count. Give each op its own `seed`, and each run its own `draw`.
struct RandomKey {
  std::uint64_t seed = 0;
  Arg draw;  ///< An i64 scalar, such as a fed step number or a counter variable.
};

/// In `[0, 1)`.
Value random_uniform(const TensorType& type, const RandomKey& key);
/// With mean 0 and deviation 1.
Value random_normal(const TensorType& type, const RandomKey& key);
/// `random_uniform`, with the type and the run-time shape of `like`.
Value random_uniform_like(const Arg& like, const RandomKey& key);
/// `random_normal`, with the type and the run-time shape of `like`.
Value random_normal_like(const Arg& like, const RandomKey& key);

/// Zeroes each element with probability `rate`, and scales the rest to keep the mean.
Value dropout(const Arg& x, double rate, const RandomKey& key);

}  // namespace troupe
