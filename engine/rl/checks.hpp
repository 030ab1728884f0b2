#pragma once

#include <cmath>
#include <initializer_list>

#include <troupe/graph.hpp>

#include "engine/tensor/fail.hpp"

// Checks of hyperparameters. NaN passes none.
namespace troupe::detail {

inline void require_fraction(std::string_view what, double value) {
  if (value >= 0 && value <= 1) return;
  fail(Errc::invalid_argument, "{} must be from 0 to 1, not {}", what, value);
}

inline void require_positive(std::string_view what, double value) {
  if (value > 0) return;
  fail(Errc::invalid_argument, "{} must be above 0, not {}", what, value);
}

inline void require_weight(std::string_view what, double value) {
  if (value >= 0 && std::isfinite(value)) return;
  fail(Errc::invalid_argument, "{} must be finite and at least 0, not {}", what, value);
}

/// A broadcast among these, as of `[n]` with `[n, 1]`, would give a wrong result and no error.
inline void require_same_shape(std::string_view name, std::initializer_list<Value> values) {
  for (const Value& value : values) {
    if (value.shape().is_compatible(values.begin()->shape())) continue;
    fail(Errc::shape_mismatch, "{} needs operands of one shape, but got {} and {}", name,
         values.begin()->type(), value.type());
  }
}

}  // namespace troupe::detail
