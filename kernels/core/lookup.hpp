#pragma once

#include <troupe/dtype.hpp>

#include "kernels/core/index.hpp"

namespace troupe::kernels {

/// A gather along the middle axis of `source`, whose result is `[outer, count, inner]`.
struct Lookup {
  DType dtype = f32;
  Around source;
  Index count = 0;
  /// Whether there is an index for each element of the result. Otherwise there are `count` indices,
  /// which all rows share.
  bool per_element = false;
  bool allow_negative = true;  ///< Negative indices count from the end.

  constexpr bool takes(Index index) const {
    return index < source.length && index >= (allow_negative ? -source.length : 0);
  }
  constexpr Index position(Index index) const { return index < 0 ? index + source.length : index; }
};

}  // namespace troupe::kernels
