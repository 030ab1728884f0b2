#pragma once

#include <concepts>
#include <cstdint>
#include <limits>

#include <troupe/dtype.hpp>

#include "kernels/core/arithmetic.hpp"

// Elementwise kernels whose operands and result differ in type.
namespace troupe::kernels {

/// As `static_cast`, but defined for every value: floating point saturates, and NaN gives 0.
template <class To, class From>
constexpr To convert(From value) {
  if constexpr (std::floating_point<From> && std::integral<To> && !std::same_as<To, bool>) {
    using Limits = std::numeric_limits<To>;
    if (value >= static_cast<From>(Limits::max())) return Limits::max();
    if (value > static_cast<From>(Limits::lowest())) return static_cast<To>(value);
    return value < 0 ? Limits::lowest() : To{0};
  } else {
    return static_cast<To>(value);
  }
}

UnaryKernel cast(DType from, DType to);

enum class Comparison : std::uint8_t { less, less_equal, equal, not_equal };

/// The kernel writes booleans.
BinaryKernel compare(Comparison kind, DType dtype);

using SelectKernel = void (*)(Run condition, Run a, Run b, void* y, Index count);
SelectKernel select(DType dtype);

}  // namespace troupe::kernels
