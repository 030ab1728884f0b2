#pragma once

#include <span>

#include "engine/plan/plan.hpp"

namespace troupe::detail::onnx {

/// What is left for one trace to spend. A trace cannot be cancelled and is in no memory scope, and
/// a few bytes of a model can ask for any amount. So each cost is paid here before it is incurred,
/// and one that is too great throws `Errc::unsupported`.
class TraceBudget {
 public:
  /// An op also counts once for each operand and result. Bytes count when they are written, not
  /// while held.
  struct Limits {
    Index ops = 20'000'000;
    Index bytes = Index{16} << 30;
    double nanoseconds = 600e9;  ///< By the kernels' own estimates.
  };

  explicit TraceBudget(const Limits& limits) : limits_(limits) {}

  void spend_ops(Index ops);
  void spend_bytes(Index bytes);
  void spend_time(double nanoseconds);
  /// Pays for running the request once, and gives its plan, which is not optimized.
  Plan plan_for(const PlanRequest& request);

  /// Whether it has refused something.
  bool is_spent() const { return is_spent_; }

 private:
  [[noreturn]] void refuse(const std::string& limit);

  Limits limits_;
  Limits spent_{0, 0, 0};
  bool is_spent_ = false;
};

}  // namespace troupe::detail::onnx
