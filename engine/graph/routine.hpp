#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include <troupe/op.hpp>

namespace troupe::detail {

/// A computation whose ops can be chosen only once the shapes of its operands are known, such as an
/// ONNX model with an open batch axis. The graph holds one placeholder node for each result. When a
/// plan is compiled, `build` is called, and its ops replace the placeholders.
struct Routine {
  std::string_view name;
  std::vector<TensorType> results;
  /// Builds the results from values of known shapes. It may be called from several threads at once.
  std::function<std::vector<Value>(const Graph&, const std::vector<Value>&)> build;
};

/// The placeholder for one result of a routine. It has no kernel, since no plan keeps it.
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
  // The gradients of all operands are results of one backward routine, so that a plan builds the
  // work that they share only once.
  mutable std::once_flag has_backward_;
  mutable std::shared_ptr<const Routine> backward_;
};

/// Adds the placeholders of `routine` to the graph of `operands`, and returns them.
std::vector<Value> call_routine(Routine routine, const std::vector<Arg>& operands);

}  // namespace troupe::detail
