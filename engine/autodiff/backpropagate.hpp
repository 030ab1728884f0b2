#pragma once

#include <span>
#include <vector>

#include <troupe/graph.hpp>

namespace troupe::detail {

/// The gradient of the sum of `ys[i] * weights[i]` with respect to each of `xs`, which count as
/// independent of each other. A null weight stands for zero, and so does a null result.
std::vector<Value> backpropagate(std::span<const Value> ys, std::span<const Value> weights,
                                 std::span<const Value> xs);

}  // namespace troupe::detail
