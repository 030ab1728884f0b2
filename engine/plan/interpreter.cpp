#include "engine/plan/interpreter.hpp"

#include "engine/plan/workspace.hpp"
#include "engine/tensor/fail.hpp"

namespace troupe::detail {

std::vector<Tensor> interpret(const Feeds& feeds, const std::vector<Value>& fetches,
                              VariableTable& variables, const PlanOptions& options) {
  std::vector<const Node*> fed;
  std::vector<Tensor> values;
  for (const auto& [value, tensor] : feeds) {
    fed.push_back(&node_of(value));
    values.push_back(tensor);
  }
  std::vector<const Node*> fetched;
  fetched.reserve(fetches.size());
  for (const Value& fetch : fetches) fetched.push_back(&node_of(fetch));

  return interpret(compile({fed, values, fetched}, options), values, variables);
}

std::vector<Tensor> interpret(const Plan& plan, std::span<Tensor> feeds, VariableTable& variables) {
  Workspace workspace(plan);
  workspace.bind_feeds(feeds);
  workspace.bind_variables(variables);
  const kernels::FlushDenormals flush;
  for (const Step& step : plan.steps) {
    try {
      if (!step.kernel.compute) fail(Errc::invalid_argument, "an asynchronous op needs a session");
      for (std::int64_t piece = 0; piece < step.kernel.pieces; ++piece)
        workspace.compute(step, piece, 0);
    } catch (...) {
      throw step.origin->blame(std::current_exception());
    }
  }
  workspace.finish_steps();
  if (!plan.updates.empty()) {
    workspace.begin_commit(variables);
    for (std::int64_t piece = 0; piece < plan.commit_pieces; ++piece) workspace.write_commit(piece);
    workspace.finish_commit(variables);
  }
  std::vector<Tensor> results(plan.fetches.size());
  for (std::size_t i = 0; i < results.size(); ++i) results[i] = workspace.fetch(i);
  return results;
}

}  // namespace troupe::detail
