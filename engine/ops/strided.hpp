#pragma once

#include "engine/ops/builtin.hpp"

namespace troupe::detail {

/// Where the elements of a smaller array lie inside a larger one.
struct Placement {
  kernels::Strides strides{};
  Index offset = 0;
};

/// An op that copies elements out of its first operand, such as a slice or a transpose. A subclass
/// only says where they are.
struct Extraction : Builtin {
  using Builtin::Builtin;

  virtual Placement source(const KernelSetup& setup) const = 0;

  HalfSupport half_support() const override { return HalfSupport::moved; }
  Kernel prepare(const KernelSetup& setup) const final;
  void lower(const KernelSetup& setup, Lowering& lowering) const final;
};

/// An op that copies its first operand into a result that is otherwise filled with `background`,
/// such as a padding. A subclass only says where it goes.
struct Insertion : Builtin {
  using Builtin::Builtin;

  virtual Placement target(const KernelSetup& setup) const = 0;
  virtual Scalar background() const { return 0; }

  HalfSupport half_support() const override { return HalfSupport::stored; }
  Kernel prepare(const KernelSetup& setup) const final;
  void lower(const KernelSetup& setup, Lowering& lowering) const final;
};

/// Copies one of the op's operands to `target` in its result.
void lower_placement(const KernelSetup& setup, Lowering& lowering, std::size_t operand,
                     const Placement& target);
/// Adds a transposing copy. `from` has `shape`, and axis `i` of `to` is axis `order[i]` of `from`.
void lower_transpose(Lowering& lowering, const Shape& shape, const std::vector<int>& order,
                     Lowering::Buffer from, Lowering::Buffer to);
std::shared_ptr<const Builtin> transposition(std::vector<int> order);
/// Whether the op broadcasts its first operand, which lines up with the last axes of its result.
bool is_broadcast(const Op& op);
/// An op that copies the bytes of its first operand, in any shape. It stands in for a view whose
/// result must not share its operand's memory.
const Builtin& copy_op();

}  // namespace troupe::detail
