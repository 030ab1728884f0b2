#pragma once

#include "io/onnx/parameters.hpp"

// ONNX's images are channels-first, and troupe's kernels are channels-last. So the converter of a
// convolution transposes its input, and transposes its result back. Later converters work on the
// value from before that last transpose, and put the transpose after their own result. In `Conv,
// Relu, Conv` the two transposes in the middle thus meet and cancel, and neither is ever run.
namespace troupe::detail::onnx {

using Order = std::vector<int>;

/// A value seen as `transpose(base, order)`: its axis `i` is axis `order[i]` of `base`. A value
/// that is not a transpose is its own base.
struct Permuted {
  explicit Permuted(const Value& value);

  /// Transposes a result that was computed from `base` back to the value's own order of axes.
  Value restore(const Value& result) const;
  /// Transposes another value to the layout of `base`. It first gains leading axes if it has too
  /// few.
  Value align(const Value& other) const;
  std::vector<int> axes_of(std::vector<int> axes) const;

  Value base;
  Order order;
};

/// As `transpose`. If `x` is itself a transpose, the two are merged into one, or into none.
Value permute(const Value& x, const Order& order);
Value move_axis(const Value& x, int from, int to);

/// Calls `compute` on `operands`, which broadcast together, after bringing them all to the layout
/// of the largest operand's base.
Value in_common_layout(const Values& operands, const std::function<Value(const Values&)>& compute);

/// A vector shaped so that it broadcasts along `axis` of a value of that rank.
Value along_axis(const Value& vector, int axis, int rank);

/// Pads each empty axis among `axes` with one `neutral` element, which is what ONNX defines as the
/// reduction of an empty axis.
Value never_empty(const Value& x, const std::vector<int>& axes, double neutral);

/// Pads where a count is positive, and crops where it is negative.
Value pad_or_crop(const Value& x, const Sizes& before, const Sizes& after, Scalar value = 0);
/// `x`, checked that these counts crop no more than an axis of that length has, and are not so
/// large that sums of them overflow.
Value require_padding_in_range(const Value& x, const Size& length, const Size& before,
                               const Size& after);

}  // namespace troupe::detail::onnx
