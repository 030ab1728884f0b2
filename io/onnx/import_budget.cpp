#include "io/onnx/import_budget.hpp"

#include "engine/plan/bound_block.hpp"
#include "engine/tensor/fail.hpp"

namespace troupe::detail::onnx {

void ImportBudget::spend_ops(Index ops) {
  if (stop_.stop_requested()) fail(Errc::cancelled, "the import was cancelled");
  if (ops > limits_.ops - spent_.ops) refuse(fmt::format("{} ops", limits_.ops));
  spent_.ops += ops;
}

void ImportBudget::spend_bytes(Index bytes) {
  if (bytes > limits_.bytes - spent_.bytes) refuse(fmt::format("{} bytes", limits_.bytes));
  spent_.bytes += bytes;
}

void ImportBudget::spend_time(double nanoseconds) {
  spent_.nanoseconds += nanoseconds;
  if (spent_.nanoseconds > limits_.nanoseconds)
    refuse(fmt::format("{} seconds", limits_.nanoseconds / 1e9));
}

void ImportBudget::spend_on(const BoundBlock& block) {
  spend_ops(1 + std::ssize(block.steps));
  spend_bytes(block.arena_bytes);
  for (const BoundBlock::Output& output : block.outputs) spend_bytes(output.type->bytes());
  for (const Step& step : block.steps) spend_time(step.kernel.cost);
}

void ImportBudget::refuse(const std::string& limit) {
  is_spent_ = true;
  fail(Errc::unsupported, "importing the model takes more than the limit of {}", limit);
}

}  // namespace troupe::detail::onnx
