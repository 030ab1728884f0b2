#pragma once

#include <cstdint>

namespace troupe {

/// How `Cluster::all_reduce` combines the ranks' tensors, element by element.
enum class ReduceOp : std::uint8_t { sum, mean, min, max };

}  // namespace troupe
