#pragma once

#include "io/onnx/parameters.hpp"

namespace troupe::detail::onnx {

/// `[batch, time, heads * size]` as `[batch, time, heads, size]`.
Value split_heads(const Value& x, Index heads);
/// The opposite of `split_heads`.
Value join_heads(const Value& x);

/// The rotary embedding of the last axis of `x`. `cos` and `sin` have an angle for each pair of
/// elements along their last axis, and broadcast to `x` along the others. Elements past the pairs
/// are kept. A pair is two neighbours if `is_interleaved`, and otherwise one from each half.
Value rotated_pairs(const Value& x, const Value& cos, const Value& sin, bool is_interleaved);

}  // namespace troupe::detail::onnx
