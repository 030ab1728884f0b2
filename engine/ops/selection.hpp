#pragma once

#include "engine/ops/size.hpp"

// Ops whose result has a length that depends on their operands' elements.
namespace troupe::detail {

/// The i64 positions at which the boolean vector `mask` is true, in increasing order.
Value true_positions(const Arg& mask);

struct SuppressionOptions {
  Size most;           ///< How many boxes to choose at most, for each class of each image.
  Value most_overlap;  ///< An f32 scalar: the intersection over the union that two boxes may have.
  Value least_score;   ///< An f32 scalar, which the score of a chosen box must exceed.
  /// Whether a box is its centre and its extent, and not two opposite corners.
  bool is_centred = false;
};

/// ONNX's NonMaxSuppression. `boxes` is f32 `[images, count, 4]`, and `scores` is f32 `[images,
/// classes, count]`. The result has a row of an image, a class and a box for each chosen box.
Value non_max_suppression(const Arg& boxes, const Arg& scores, const SuppressionOptions& options);

}  // namespace troupe::detail
