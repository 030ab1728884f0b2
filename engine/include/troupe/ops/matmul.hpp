#pragma once

#include <troupe/graph.hpp>

namespace troupe {

/// Swaps the last two axes of an operand first, without a copy.
struct MatmulOptions {
  bool transpose_a = false;
  bool transpose_b = false;
};

/// NumPy's `matmul`: leading axes broadcast, and a vector is a row on the left or a column on
/// the right.
Value matmul(const Arg& a, const Arg& b, MatmulOptions options = {});

}  // namespace troupe
