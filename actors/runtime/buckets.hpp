#pragma once

#include <span>
#include <vector>

#include <troupe/graph.hpp>

namespace troupe::detail {

/// Adds `parts` pairwise: each half recursively, and then the two halves. An all-reduce adds in the
/// same order. So if each rank adds up 2^N of the parts, the total has the same bits as if one rank
/// had added them all.
Value sum_in_pairs(std::span<const Value> parts);

/// Packs gradients into a few flat vectors, each large enough to be worth an all-reduce. A large
/// gradient is a bucket by itself, and is not copied. Small ones are concatenated in the order in
/// which the backward pass computes them, so that the first buckets are ready early.
class Buckets {
 public:
  /// `types[i]` is the type of `values[i]`, with a fully known shape.
  Buckets(const std::vector<Value>& values, std::vector<TensorType> types);

  const std::vector<Value>& vectors() const { return vectors_; }
  /// The reverse of packing: splits values that are shaped like `vectors()` into one value for each
  /// gradient.
  std::vector<Value> unpack(const std::vector<Value>& vectors) const;

 private:
  std::vector<TensorType> types_;
  std::vector<std::vector<std::size_t>> members_;
  std::vector<Value> vectors_;
};

}  // namespace troupe::detail
