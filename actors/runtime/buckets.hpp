#pragma once

#include <span>
#include <vector>

#include <troupe/graph.hpp>

namespace troupe::detail {

/// The sum of each half, and then of those two, as in an all-reduce. So ranks that each add up 2^N
/// of the parts come to the bits that one rank would.
Value sum_in_pairs(std::span<const Value> parts);

/// Gradients as a few vectors, each worth a collective of its own. A large gradient is one by
/// itself, with no copy. Small ones are joined, in the order in which the backward pass makes them.
class Buckets {
 public:
  /// Each of `values` has the type in the same place of `types`, whose shape is known.
  Buckets(const std::vector<Value>& values, std::vector<TensorType> types);

  const std::vector<Value>& vectors() const { return vectors_; }
  /// Values like the first ones, from vectors like `vectors()`.
  std::vector<Value> unpack(const std::vector<Value>& vectors) const;

 private:
  std::vector<TensorType> types_;
  std::vector<std::vector<std::size_t>> members_;
  std::vector<Value> vectors_;
};

}  // namespace troupe::detail
