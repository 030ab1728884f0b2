#pragma once

#include "io/onnx/call.hpp"

// ONNX's images are channels-first, and troupe's kernels channels-last. So a convolution gives a
// transpose of its result, which later ops look behind. The transposes between two convolutions
// then cancel, and none is ever run.
namespace troupe::detail::onnx {

using Order = std::vector<int>;

/// A value as `transpose(base, order)`. Its axis `i` is axis `order[i]` of `base`.
struct Permuted {
  explicit Permuted(const Value& value);

  /// What has been made from `base`, in the order of the value's own axes.
  Value restore(const Value& result) const;
  /// Another value in the layout of `base`. It gains leading axes if it has too few.
  Value align(const Value& other) const;
  std::vector<int> axes_of(std::vector<int> axes) const;

  Value base;
  Order order;
};

/// `transpose`, joined with one that `x` came from.
Value permute(const Value& x, const Order& order);
Value move_axis(const Value& x, int from, int to);

/// Calls `compute` on `operands`, which broadcast, in the layout of the largest.
Value in_common_layout(const Values& operands, const std::function<Value(const Values&)>& compute);

/// A vector shaped so that it broadcasts along `axis` of a value of that rank.
Value along_axis(const Value& vector, int axis, int rank);

/// Pads where a count is positive, and crops where it is negative.
Value pad_or_crop(const Value& x, const Dims& before, const Dims& after, Scalar value = 0);

}  // namespace troupe::detail::onnx
