#pragma once

#include <algorithm>

#include <troupe/dtype.hpp>

#include "kernels/core/arithmetic.hpp"
#include "kernels/core/scalar.hpp"

// Elementwise kernels whose operands and result differ in type.
namespace troupe::kernels {

template <class From, class To>
void cast_run(const void* x, void* y, Index count) {
  const From* from = static_cast<const From*>(x);
  std::transform(from, from + count, static_cast<To*>(y), [](From v) { return convert<To>(v); });
}

/// For the baseline instruction set. `Arithmetic::cast` has faster copies of a few.
UnaryKernel cast(DType from, DType to);

/// The kernel writes booleans.
BinaryKernel compare(Comparison kind, DType dtype);

using SelectKernel = void (*)(Run condition, Run a, Run b, void* y, Index count);
SelectKernel select(DType dtype);

}  // namespace troupe::kernels
