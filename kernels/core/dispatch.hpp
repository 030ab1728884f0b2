#pragma once

#include <troupe/dtype.hpp>

namespace troupe::kernels {

/// As `visit_dtype`, for code that only moves elements. The visitor gets a zero of the unsigned
/// integer type that has the size of `dtype`, so it is compiled four times and not for every type.
template <class Visitor>
constexpr decltype(auto) visit_element_size(DType dtype, Visitor&& visitor) {
  switch (size_of(dtype)) {
    case 1: return visitor(std::uint8_t{0});
    case 2: return visitor(std::uint16_t{0});
    case 4: return visitor(std::uint32_t{0});
    default: return visitor(std::uint64_t{0});
  }
}

}  // namespace troupe::kernels
