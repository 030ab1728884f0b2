#pragma once

#include <algorithm>
#include <cstddef>
#include <span>

#include "kernels/core/index.hpp"

namespace troupe::kernels {

inline const void* advance(const void* data, Index bytes) {
  return static_cast<const std::byte*>(data) + bytes;
}

inline void* advance(void* data, Index bytes) { return static_cast<std::byte*>(data) + bytes; }

/// Returns the end of the copy. Use this rather than `std::ranges::copy`, which in libstdc++ 12
/// copies constant bytes one at a time.
inline std::byte* copy_bytes(std::span<const std::byte> from, void* to) {
  return std::copy_n(from.data(), from.size(), static_cast<std::byte*>(to));
}

}  // namespace troupe::kernels
