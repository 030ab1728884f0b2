#pragma once

#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include <troupe/op.hpp>
#include <troupe/ops.hpp>

#include "engine/ops/attributes.hpp"
#include "engine/ops/lowering.hpp"
#include "engine/tensor/fail.hpp"
#include "engine/tensor/shapes.hpp"
#include "kernels/core/bytes.hpp"
#include "kernels/cpu/cpu.hpp"

namespace troupe::detail {

using kernels::advance;
using kernels::Range;
using kernels::share;

/// The later ops that the planner has folded into a step. Their operands follow the op's own.
struct Fusion {
  struct FusedOp {
    kernels::Epilogue::Kind kind;
    int operand = -1;  ///< Its number, if there is one.
  };
  std::vector<FusedOp> ops;
  std::optional<kernels::Unary> map;
};

struct KernelContext {
  kernels::Isa isa = kernels::Isa::baseline;
  Fusion fusion;
  bool is_packed = false;  ///< The second operand comes from one of the op's packers.
  bool may_round_differently = false;
  bool is_on_device = false;
};

/// How an op's result can be made some rows at a time, by kernels that are prepared for fewer.
struct RowSplit {
  /// The result's first `axes` axes together number the rows. 0 means that it cannot be cut.
  int axes = 0;
  /// The same for each operand, of which a part of the result needs the same share. 0 is all of it.
  std::vector<int> operand_axes{};
  Index least_rows = 1;  ///< With fewer, a call is wasteful.
};

/// Cuts as many as it can of the first `axes` axes of `out`, to which the operands broadcast.
RowSplit broadcast_split(const Operands& in, const TensorType& out, int axes);

/// An elementwise op that is one call of a function that cannot fail. An executor may make it
/// itself.
struct DirectCall {
  kernels::BinaryKernel kernel = nullptr;
  bool first_repeats = false;
  bool second_repeats = false;
};

/// An op that the planner understands: it is pure, so it may be merged, folded or skipped.
class Builtin : public Op {
 public:
  static constexpr std::size_t all_operands = std::numeric_limits<std::size_t>::max();

  /// Which later ops the kernel can do on the way.
  enum class Fusibility : std::uint8_t {
    none,
    any,
    /// A `relu_gate` by what the first operand was made from, for which the third stands in.
    max_pool_relu_gate,
  };

  /// Ops with equal `name`, `attributes` and operands give equal results. Operands after the
  /// first `data_operands` lend only their shapes: they need not be computed, and get no gradient.
  explicit Builtin(std::string_view name, Attributes attributes = {},
                   std::size_t data_operands = all_operands)
      : name_(name), attributes_(std::move(attributes)), data_operands_(data_operands) {}

  std::string_view name() const final { return name_; }
  const Attributes& attributes() const { return attributes_; }
  std::size_t data_operands() const { return data_operands_; }

  /// `gradient` for each operand in turn, while `backward` lives. An op with many operands
  /// overrides this, to do once the work that they share.
  virtual std::function<Value(std::size_t)> gradient_rule(const Backward& backward) const {
    return [this, &backward](std::size_t operand) { return gradient(backward, operand); };
  }

  /// Whether, for these known shapes, the result has just the bytes of the first operand.
  virtual bool is_view(const Operands& /*in*/, const TensorType& /*out*/) const { return false; }
  virtual Fusibility fusibility() const { return Fusibility::none; }
  virtual RowSplit row_split(const KernelSetup& /*setup*/) const { return {}; }
  virtual DirectCall direct_call(const KernelSetup& /*setup*/) const { return {}; }
  /// An op that puts the second operand in the form that the kernel reads fastest, or null. On a
  /// constant it runs once, when the plan is made.
  virtual std::shared_ptr<const Builtin> packer(const Operands& /*in*/, kernels::Isa /*isa*/,
                                                bool /*is_constant*/) const {
    return nullptr;
  }

  /// Adds the kernels that compute it on a device. An op that adds none runs on the CPU.
  virtual void lower(const KernelSetup& /*setup*/, Lowering& /*lowering*/) const {}
  /// Those of its `operands` that the kernels read, and number from 0.
  virtual Range device_operands(std::size_t operands) const {
    return {0, static_cast<Index>(std::min(data_operands_, operands))};
  }
  /// As `packer`, for a constant on a device.
  virtual std::shared_ptr<const Builtin> device_packer() const { return nullptr; }

 private:
  std::string_view name_;
  Attributes attributes_;
  std::size_t data_operands_;
};

/// An op whose operands broadcast to its result.
struct Elementwise : Builtin {
  using Builtin::Builtin;

  RowSplit row_split(const KernelSetup& setup) const override {
    return broadcast_split(setup.in, setup.out, setup.out.shape.rank());
  }
};

/// Computes all of `result` on this thread, and returns it.
Tensor compute_whole(const Kernel& kernel, std::span<const Tensor> operands, Tensor result);

/// How many of an op's operands are read, rather than only measured.
std::size_t data_operands(const Op& op, std::size_t operands);

template <class O, class... Parameters>
Value make(const std::vector<Arg>& operands, Parameters&&... parameters) {
  return apply_op(std::make_shared<const O>(std::forward<Parameters>(parameters)...), operands);
}

inline const kernels::Arithmetic& arithmetic(const KernelSetup& setup) {
  return kernels::arithmetic(setup.context->isa, setup.out.dtype);
}

/// A step's fused ops, as a kernel takes them.
class EpilogueMaker {
 public:
  explicit EpilogueMaker(const KernelSetup& setup);

  kernels::Epilogue operator()(const KernelCall& call) const {
    kernels::Epilogue epilogue = unbound_;
    for (int i = 0; i < epilogue.count; ++i) {
      if (operands_[i] >= 0) epilogue.post_ops[i].operand = call.input_data(operands_[i]);
    }
    return epilogue;
  }

 private:
  kernels::Epilogue unbound_;
  std::array<int, kernels::Epilogue::most_post_ops> operands_{};
};

/// Weights of up to this size stay in a core's second-level cache from one part to the next.
inline constexpr Index cached_weight_bytes = Index{1} << 20;

/// For checking, when a graph is built, that a type has a kernel.
inline const kernels::Arithmetic& any_arithmetic(DType dtype) {
  return kernels::arithmetic(kernels::Isa::baseline, dtype);
}

[[noreturn]] void refuse_dtype(const TensorType& type);
void require_floating(const TensorType& type);

/// Throws `error` as a fault of the op `name`, called with `operand`.
[[noreturn]] void reject(std::string_view name, const Arg& operand, const Error& error);
/// `resolve_axis`, blaming the caller's line.
int axis_of(std::string_view name, const Arg& x, int axis);

/// Rough nanoseconds to read or write that many bytes of cache.
inline double memory_cost(Index bytes) { return 0.03 * static_cast<double>(bytes); }
/// Rough nanoseconds for that many multiply-adds.
double product_cost(const KernelSetup& setup, double multiply_adds);

/// How many pieces, at most `limit`, work of that cost should be cut into.
Index piece_count(const KernelSetup& setup, double cost, Index limit);

/// A kernel that calls `body(call, range)` on even parts of `[0, count)`.
template <class Body>
Kernel split(const KernelSetup& setup, Index count, double cost, Body body, Index grain = 1) {
  const Index pieces = piece_count(setup, cost, kernels::ceil_div(count, grain));
  return {
      .compute =
          [=](const KernelCall& call) { body(call, share(count, pieces, call.piece(), grain)); },
      .pieces = pieces,
      .cost = cost};
}

/// Pieces of elementwise work start on separate cache lines.
inline constexpr Index element_grain = 64;

}  // namespace troupe::detail
