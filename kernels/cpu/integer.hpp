#pragma once

#include <troupe/dtype.hpp>

#include "kernels/core/arithmetic.hpp"

namespace troupe::kernels {

/// Integers wrap around on overflow. Division rounds toward zero, and throws `BadOperand`
/// for a zero divisor. Booleans have `maximum`, `minimum` and their reductions only. f16 and
/// bf16 have no kernels, since they are computed in f32.
const Arithmetic& integer_arithmetic(DType dtype);

}  // namespace troupe::kernels
