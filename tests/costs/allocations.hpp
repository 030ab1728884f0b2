#pragma once

#include <cstdint>

namespace troupe::test {

/// How often any thread of this process has called `malloc` or `aligned_alloc`, and so `new`.
std::int64_t allocations_so_far();

}  // namespace troupe::test
