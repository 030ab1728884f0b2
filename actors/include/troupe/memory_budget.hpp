#pragma once

#include <cstdint>
#include <string>

namespace troupe {

/// The memory that a process may use before the operating system ends it.
struct MemoryBudget {
  std::int64_t bytes = 0;
  std::string source{};  ///< "cgroup v1", "cgroup v2" or "machine".
};

/// The least of the machine's memory and the limits of this process's cgroup and its ancestors. A
/// runtime does not apply it by itself: give a share of it to a `MemoryScope`. It blocks.
MemoryBudget memory_budget();

}  // namespace troupe
