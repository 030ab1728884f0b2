#pragma once

#include <vector>

#include "engine/plan/bound_block.hpp"
#include "engine/plan/variable_table.hpp"

namespace troupe::detail {

/// Runs a graph on the calling thread, one step after another. Tests use it as the oracle for the
/// actor executor. It never waits, so it refuses asynchronous ops.
std::vector<Tensor> interpret(const Feeds& feeds, const std::vector<Value>& fetches,
                              VariableTable& variables, const PlanOptions& options);
/// The same, for a plan that is already compiled. It moves the tensors out of `feeds`. It calls
/// `before_block`, if that is set, before it computes each block, which may throw to end the run.
std::vector<Tensor> interpret(const Plan& plan, std::span<Tensor> feeds, VariableTable& variables,
                              const std::function<void(const BoundBlock&)>& before_block = {});

}  // namespace troupe::detail
