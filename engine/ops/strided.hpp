#pragma once

#include "engine/ops/builtin.hpp"

namespace troupe::detail {

/// Where the elements of some shape lie inside an array.
struct Placement {
  kernels::Strides strides{};
  Index offset = 0;
};

/// A kernel that fills its output from `source` in its first operand.
Kernel extract_kernel(const KernelSetup& setup, const Placement& source);

/// A kernel that fills its output with `background`, and puts its first operand at `target`.
Kernel embed_kernel(const KernelSetup& setup, const Placement& target, double background);

}  // namespace troupe::detail
