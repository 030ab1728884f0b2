#pragma once

#include <troupe/tensor.hpp>

namespace troupe::detail {

/// Drops `tensor`. If that frees its elements, their pages go back to the system at once. malloc
/// may otherwise keep them for the thread that allocated them, which need not allocate again.
void release_pages(Tensor tensor) noexcept;

}  // namespace troupe::detail
