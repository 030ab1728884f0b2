#pragma once

#include <cstddef>

#include "kernels/core/index.hpp"

namespace troupe::kernels {

inline const void* advance(const void* data, Index bytes) {
  return static_cast<const std::byte*>(data) + bytes;
}

inline void* advance(void* data, Index bytes) { return static_cast<std::byte*>(data) + bytes; }

}  // namespace troupe::kernels
