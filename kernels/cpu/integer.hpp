#pragma once

#include <concepts>
#include <cstdint>

#include <troupe/dtype.hpp>

#include "kernels/core/arithmetic.hpp"

namespace troupe::kernels {

/// Integers wrap around on overflow. Division rounds toward zero, and throws `std::domain_error`
/// for a zero divisor. Booleans have `maximum`, `minimum` and their reductions only.
const Arithmetic& integer_arithmetic(DType dtype);

/// `a + b`, without the undefined behaviour of signed overflow.
template <class T>
T wrapping_add(T a, T b) {
  if constexpr (std::integral<T>) {
    return static_cast<T>(static_cast<std::uint64_t>(a) + static_cast<std::uint64_t>(b));
  } else {
    return a + b;
  }
}

}  // namespace troupe::kernels
