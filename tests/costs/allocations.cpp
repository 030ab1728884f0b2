#include "tests/costs/allocations.hpp"

#include <atomic>
#include <cstddef>

namespace {
std::atomic<std::int64_t> allocations = 0;
}

// A program's own definitions take the place of glibc's, also for the shared libraries.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" {
void* __libc_malloc(std::size_t size);
void* __libc_memalign(std::size_t alignment, std::size_t size);

void* malloc(std::size_t size) {
  allocations.fetch_add(1, std::memory_order_relaxed);
  return __libc_malloc(size);
}

void* aligned_alloc(std::size_t alignment, std::size_t size) {
  allocations.fetch_add(1, std::memory_order_relaxed);
  return __libc_memalign(alignment, size);
}
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

std::int64_t troupe::test::allocations_so_far() { return allocations; }
