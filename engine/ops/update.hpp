#pragma once

#include <array>
#include <functional>
#include <memory>
#include <vector>

#include "engine/graph/node.hpp"
#include "kernels/device/backend.hpp"

namespace troupe::detail {

/// The memory of one update while it commits.
struct UpdateCall {
  std::vector<kernels::Transition> targets;
  std::vector<const void*> operands;
  kernels::OptimizerStep step;  ///< An optimizer's `begin` sets this, for its `write` or `launch`.
};

/// An update's computation, in two phases so that a commit is all or nothing. Whatever can fail
/// happens in `begin`, which changes no variable. `write` must not throw, and its pieces together
/// must write every element of every target that is on the host.
struct UpdateKernel {
  std::function<void(UpdateCall&)> begin;
  std::function<void(const UpdateCall&, std::int64_t piece)> write;
  std::int64_t pieces = 1;
  double cost = 0;  ///< As `Kernel::cost`.
  /// In a plan for a GPU, the operands and the first `device_targets` targets are in the GPU's
  /// memory, and `launch` writes those targets.
  std::size_t device_targets = 0;
  std::function<void(const UpdateCall&, kernels::device::Backend&)> launch;
};

/// An op that changes variables, at the end of a run.
class Update : public Op {
 public:
  explicit Update(const std::vector<Variable>& targets);

  const std::vector<const Node*>& targets() const { return targets_; }
  virtual UpdateKernel prepare_update(const KernelSetup& setup) const = 0;
  Kernel prepare(const KernelSetup& /*setup*/) const final { return {}; }

 protected:
  /// Throws unless each operand `i` has the type of target `i`. Returns the type of an update's
  /// result, which is an i64 scalar.
  TensorType require_operands_fit(const Operands& in) const;

 private:
  std::vector<const Node*> targets_;
};

/// The op name of the updates that optimizers make.
inline constexpr std::string_view optimizer_update_name = "descend";

Value add_update(std::shared_ptr<const Update> update, const std::vector<Arg>& operands);

}  // namespace troupe::detail
