#pragma once

#include <span>
#include <vector>

#include "engine/device/device_workspace.hpp"
#include "engine/plan/bound_block.hpp"
#include "engine/plan/working_memory.hpp"

namespace troupe::detail {

/// Where one block of a plan runs, for one run at a time: the block bound to the last run's shapes,
/// and the address of each of its slots. It knows nothing of threads. Between `begin` and `end`, an
/// executor computes the steps, and decides which thread computes which piece.
class Workspace {
 public:
  Workspace(const Plan& plan, const Block& block) : plan_(plan), block_(block) {}

  /// Binds the block to the shapes in `registers`, unless it is bound to them already.
  void bind(std::span<const Register> registers) {
    if (bound_ == nullptr || !bound_->suits(registers)) rebind(registers);
  }
  /// Destroys the bound block and its kernels. Their memory is kept for the next binding.
  void unbind() noexcept;
  const BoundBlock& bound() const { return *bound_; }
  /// An executor may keep its own state for the bound block here. It is valid for as long as
  /// `bindings` stays the same.
  BindMemory& bind_memory() { return bind_memory_; }
  /// How often the block has been bound.
  std::uint64_t bindings() const { return bindings_; }

  /// Finds the addresses of the inputs, and takes memory for the rest.
  void begin(std::span<Register> registers, WorkingMemory& memory);

  void compute(const Step& step, Index piece, int lane) const {
    void* scratch = nullptr;
    if (step.scratch >= 0) {
      scratch =
          static_cast<std::byte*>(addresses_[step.scratch]) + (lane * step.lane_scratch_bytes());
    }
    step.kernel.compute(KernelCall(step.binding, addresses_.data(), piece, scratch));
  }
  /// By slot.
  void* const* addresses() const { return addresses_.data(); }
  /// Null unless the block has a part on a device.
  DeviceWorkspace* device() const { return device_.get(); }
  /// The operands of an asynchronous step. Those in the arena are copied, since the step may
  /// outlive the run.
  std::vector<Tensor> copy_inputs(const Step& step) const;
  void set_output(const Step& step, const Tensor& value);

  /// Writes the block's results to their registers. What the plan's updates read stays valid until
  /// `release`.
  void end();
  /// Lets go of all tensors, after a run that ended in any way.
  void release() noexcept;

 private:
  void rebind(std::span<const Register> registers);
  /// The tensor that has the memory of a slot, or null.
  const Tensor& owner_of(int slot) const;

  const Plan& plan_;
  const Block& block_;
  BindMemory bind_memory_;
  const BoundBlock* bound_ = nullptr;
  std::uint64_t bindings_ = 0;
  bool needs_headroom_ = false;
  std::span<Register> registers_;
  void* arena_ = nullptr;  // What the addresses of the temporaries point into.
  // By slot.
  std::span<void*> addresses_;
  std::vector<Tensor> held_;
  std::unique_ptr<DeviceWorkspace> device_;
  // Those of an earlier binding, so that they are not uploaded again.
  DeviceWorkspace::Constants device_constants_;
};

/// The value in a register as a tensor. It is copied if it is only a part of its owner.
Tensor tensor_in(const Register& value, WorkingMemory& memory, const Node& origin);

}  // namespace troupe::detail
