#pragma once

#include <cmath>
#include <string_view>

#include "engine/tensor/fail.hpp"

// Checks of hyperparameters. NaN fails all of them.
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

}  // namespace troupe::detail
