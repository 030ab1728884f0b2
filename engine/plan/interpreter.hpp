#pragma once

#include <vector>

#include "engine/plan/plan.hpp"
#include "engine/plan/variable_table.hpp"

namespace troupe::detail {

/// Runs a graph on the calling thread, one step after another. The ONNX tracer uses it to evaluate
/// constants, and tests use it as the oracle for the actor executor. It never waits, so it refuses
/// asynchronous ops.
std::vector<Tensor> interpret(const Feeds& feeds, const std::vector<Value>& fetches,
                              VariableTable& variables, const PlanOptions& options);
/// The same, for a plan that is already compiled. It moves the tensors out of `feeds`.
std::vector<Tensor> interpret(const Plan& plan, std::span<Tensor> feeds, VariableTable& variables);

}  // namespace troupe::detail
