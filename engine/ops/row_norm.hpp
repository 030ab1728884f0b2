#pragma once

#include <troupe/op.hpp>

// The single op behind `layer_norm` and `rms_norm`. A row is a part of `x` that is normalised
// together.
namespace troupe::detail {

struct RowNormSpec {
  int axis = 0;  ///< The first axis of a row, counted from the front.
  double epsilon = 0;
  bool centres = true;  ///< True for a layer norm, and false for an RMS norm.
};

/// The rows of `x`, normalised, times `scale`, plus `bias`. Either of those may be null. Each is an
/// operand of the one op if it `is_row_of` `x`, and is otherwise applied by an op of its own.
Value row_norm(const Arg& x, const Value& scale, const Value& bias, const RowNormSpec& spec);

/// Whether `parameter` is known to have the shape of one row of `x`, apart from leading axes of
/// length 1.
bool is_row_of(const Value& parameter, const Value& x, int axis);

/// Null unless `op` is such a norm. Its attributes "has_scale" and "has_bias" say which operands
/// follow `x`.
const RowNormSpec* as_row_norm(const Op& op);

}  // namespace troupe::detail
