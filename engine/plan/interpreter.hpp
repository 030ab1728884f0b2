#pragma once

#include <vector>

#include "engine/plan/plan.hpp"
#include "engine/plan/variable_table.hpp"

namespace troupe::detail {

/// Runs a graph on the calling thread, one step after another. It evaluates what the ONNX
/// tracer needs, and is the oracle that the actor executor is tested against. It never waits, so it
/// refuses asynchronous ops.
std::vector<Tensor> interpret(const Feeds& feeds, const std::vector<Value>& fetches,
                              VariableTable& variables, const PlanOptions& options);
/// The same for a plan that is made already. It takes the tensors out of `feeds`.
std::vector<Tensor> interpret(const Plan& plan, std::span<Tensor> feeds, VariableTable& variables);

}  // namespace troupe::detail
