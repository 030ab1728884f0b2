#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include <troupe/op.hpp>

namespace troupe::detail {

/// Ops that can be chosen only when the shapes of their operands are known. A graph holds a node
/// for each result, and each plan puts the ops themselves in its place.
struct Routine {
  std::string_view name;
  std::vector<TensorType> results;
  /// Builds the results from values of known shapes. It may be called from several threads at once.
  std::function<std::vector<Value>(const Graph&, const std::vector<Value>&)> build;
};

class RoutineResult final : public Op {
 public:
  RoutineResult(std::shared_ptr<const Routine> routine, std::size_t index)
      : routine_(std::move(routine)), index_(index) {}

  const Routine& routine() const { return *routine_; }
  std::size_t index() const { return index_; }

  std::string_view name() const override { return routine_->name; }
  TensorType infer(const Operands& /*in*/) const override { return routine_->results[index_]; }
  Kernel prepare(const KernelSetup& /*setup*/) const override { return {}; }
  Value gradient(const Backward& backward, std::size_t operand) const override;

 private:
  std::shared_ptr<const Routine> routine_;
  std::size_t index_;
  // All operands' gradients are results of one routine, so that a plan builds them together.
  mutable std::once_flag has_backward_;
  mutable std::shared_ptr<const Routine> backward_;
};

std::vector<Value> call_routine(Routine routine, const std::vector<Arg>& operands);

}  // namespace troupe::detail
