#pragma once

#include <optional>

#include "engine/plan/constant_folder.hpp"
#include "engine/plan/drafter.hpp"

namespace troupe::detail {

/// Compiles a plan a little at a time, so that its caller can yield the thread in between.
class Compiler {
 public:
  Compiler(const PlanRequest& request, const PlanOptions& options);

  /// Works for about `budget` nanoseconds. Returns the plan when it is finished.
  std::optional<Plan> advance(double budget);
  /// Whether `advance` may be called again after it has thrown. That is so while weights are being
  /// packed, when the graph may no longer have them.
  bool can_retry() const { return folder_ && !folder_->is_done(); }

 private:
  Draft draft_;
  std::optional<Drafter> drafter_;
  std::optional<ConstantFolder> folder_;
};

/// Compiles a plan in one go.
Plan compile(const PlanRequest& request, const PlanOptions& options);

}  // namespace troupe::detail
