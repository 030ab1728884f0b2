#include "engine/plan/compiler.hpp"

namespace troupe::detail {

Compiler::Compiler(const PlanRequest& request, const PlanOptions& options) {
  draft_.plan.options = options;
  drafter_.emplace(draft_, request);
}

std::optional<Plan> Compiler::advance(double budget) {
  constexpr double node_cost = 2'000;
  while (drafter_ && !drafter_->is_done()) {
    if (budget <= 0) return std::nullopt;
    drafter_->step();
    budget -= node_cost;
  }
  if (drafter_) {
    drafter_.reset();
    mark_needs(draft_);
    folder_.emplace(draft_);
  }
  while (!folder_->is_done()) {
    if (budget <= 0) return std::nullopt;
    budget -= folder_->step() + node_cost;
  }
  return cut_into_stages(std::move(draft_));
}

Plan compile(const PlanRequest& request, const PlanOptions& options) {
  return *Compiler(request, options).advance(std::numeric_limits<double>::infinity());
}

}  // namespace troupe::detail
