#include "io/onnx/trace_budget.hpp"

#include "engine/plan/compiler.hpp"
#include "engine/tensor/fail.hpp"

namespace troupe::detail::onnx {

void TraceBudget::spend_ops(Index ops) {
  if (ops > limits_.ops - spent_.ops) refuse(fmt::format("{} ops", limits_.ops));
  spent_.ops += ops;
}

void TraceBudget::spend_bytes(Index bytes) {
  if (bytes > limits_.bytes - spent_.bytes) refuse(fmt::format("{} bytes", limits_.bytes));
  spent_.bytes += bytes;
}

void TraceBudget::spend_time(double nanoseconds) {
  spent_.nanoseconds += nanoseconds;
  if (spent_.nanoseconds > limits_.nanoseconds)
    refuse(fmt::format("{} seconds", limits_.nanoseconds / 1e9));
}

Plan TraceBudget::plan_for(const PlanRequest& request) {
  constexpr double planning_time = 1000;
  // Sizes are charged before compiling, because some kernels allocate large tables in `prepare`.
  for (const Node* node : ancestry(request.fetches, {})) {
    spend_time(planning_time);
    if (node->kind == Node::Kind::op) spend_bytes(node->type.bytes());
  }
  return compile(request, {.optimize = false});
}

void TraceBudget::refuse(const std::string& limit) {
  is_spent_ = true;
  fail(Errc::unsupported, "tracing the model takes more than the limit of {}", limit);
}

}  // namespace troupe::detail::onnx
