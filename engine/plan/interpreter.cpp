#include "engine/plan/interpreter.hpp"

#include "engine/plan/compiler.hpp"
#include "engine/plan/execution.hpp"

namespace troupe::detail {
namespace {

void compute_step(const Workspace& workspace, const Step& step) {
  const kernels::FlushDenormals flush;
  try {
    if (!step.kernel.compute) fail(Errc::invalid_argument, "an asynchronous op needs a session");
    for (Index piece = 0; piece < step.kernel.pieces; ++piece) workspace.compute(step, piece, 0);
  } catch (...) {
    throw step.origin->blame(std::current_exception());
  }
}

}  // namespace

std::vector<Tensor> interpret(const Feeds& feeds, const std::vector<Value>& fetches,
                              VariableTable& variables, const PlanOptions& options) {
  std::vector<const Node*> fed;
  std::vector<Tensor> values;
  for (const auto& [value, tensor] : feeds) {
    fed.push_back(&node_of(value));
    values.push_back(tensor);
  }
  std::vector<const Node*> fetched = nodes_of(fetches);

  return interpret(compile({fed, fetched}, options), values, variables);
}

std::vector<Tensor> interpret(const Plan& plan, std::span<Tensor> feeds, VariableTable& variables,
                              const std::function<void(const BoundBlock&)>& before_block) {
  WorkingMemory memory(plan.options.ledger);
  Execution execution(plan);
  VariableAccess& access = execution.variables();
  execution.start(feeds, memory);
  access.read(variables);
  while (const Workspace* workspace = execution.advance()) {
    if (before_block) before_block(workspace->bound());
    for (const Step& step : workspace->bound().steps) compute_step(*workspace, step);
  }
  if (!plan.updates.empty()) {
    const kernels::FlushDenormals flush;
    access.begin_commit(variables);
    for (Index piece = 0; piece < plan.commit_pieces; ++piece) access.write_commit(piece);
    access.finish_commit(variables);
  }
  std::vector<Tensor> results(plan.fetches.size());
  for (std::size_t i = 0; i < results.size(); ++i) results[i] = execution.fetch(i);
  return results;
}

}  // namespace troupe::detail
