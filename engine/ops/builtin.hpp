#pragma once

#include <array>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include <troupe/op.hpp>
#include <troupe/ops.hpp>

#include "engine/graph/symbolic.hpp"
#include "engine/memory/bind_memory.hpp"
#include "engine/ops/attributes.hpp"
#include "engine/ops/lowering.hpp"
#include "engine/tensor/fail.hpp"
#include "engine/tensor/shapes.hpp"
#include "kernels/core/bytes.hpp"
#include "kernels/cpu/cpu.hpp"

namespace troupe::detail {

// What the built-in ops share. `Builtin` extends the public `Op` with what the planner needs to
// optimise an op, and the functions after it help an op to check its operands and to divide its
// kernel among threads.
using kernels::advance;
using kernels::Range;
using kernels::share;

/// The elementwise ops that the planner has fused into an earlier op, whose kernel applies them to
/// its result. For `tanh(matmul(x, w) + bias)`, the matmul has one fused op, which adds operand 2,
/// and `map` is tanh. The operands of the fused ops come after the op's own.
struct Fusion {
  struct FusedOp {
    kernels::Epilogue::Kind kind;
    int operand = -1;  ///< Which operand of the step it reads, or -1 for none.
  };
  std::array<FusedOp, kernels::Epilogue::most_post_ops> slots{};
  std::size_t count = 0;
  /// A unary function that is applied after all of `ops()`.
  std::optional<kernels::Unary> map;

  std::span<const FusedOp> ops() const { return std::span(slots).first(count); }
  void add(FusedOp op) { slots.at(count++) = op; }
};

class Builtin;

/// What the planner tells a built-in op's `prepare`, beyond the types.
struct KernelContext {
  kernels::Isa isa = kernels::Isa::baseline;
  /// Holds what the kernel captures, and any tables that it needs: see `keep`.
  BindMemory* memory = nullptr;
  Fusion fusion{};
  /// The op's `packer` or `device_packer`, if the second operand is the result of one.
  const Builtin* packer = nullptr;
  /// Whether the kernel may use a faster method that rounds differently, such as Winograd's.
  bool may_round_differently = false;
  bool is_on_device = false;
  /// For a `TupleOp`: the type of each result, and whether the run uses it.
  std::span<const TensorType> results{};
  std::span<const bool> is_used{};
  /// Whether the block's constants are together too large for a core's cache, so that each run
  /// reads them from memory again.
  bool streams_constants = false;
};

/// How an op can be computed a few rows at a time, which lets the planner put it in a `RowGroup`.
/// For a matmul of `[batch, n, k]` by `[k, m]`, `axes` is 2 and `operand_axes` is `{2, 0}`: some of
/// the `batch * n` rows of the result need the same rows of the first operand, and all of the
/// second.
struct RowSplit {
  static constexpr std::size_t most_operands = 6;

  /// How many leading axes of the result, taken together, are its rows. 0 means that the op cannot
  /// be split.
  int axes = 0;
  /// For each operand, how many of its leading axes are divided in the same proportion as the
  /// result's rows. 0 means that every row of the result needs the whole operand.
  std::array<int, most_operands> operand_axes{};
  Index least_rows = 1;  ///< The kernel is inefficient on fewer rows than this.
};

/// The split of an op whose operands broadcast to `out`. It uses as many of the first `axes` axes
/// of `out` as it can, such that each operand either has all of those rows or is the same for every
/// row.
RowSplit broadcast_split(const Operands& in, const TensorType& out, int axes);

/// A binary op that amounts to one call of a kernel function that cannot fail. An executor may call
/// that function directly, which saves the overhead of `Kernel::compute` on tiny tensors.
struct DirectCall {
  kernels::BinaryKernel kernel = nullptr;
  /// Whether that operand is a single element, which is broadcast.
  bool first_repeats = false;
  bool second_repeats = false;
};

/// What an op does with its operands. The kernel reads the first `data` of them. Of the others, the
/// last `sizes` hold sizes, and the rest supply just their shapes, so they need not be computed.
/// Only the first kind has gradients.
///
/// An operand that holds sizes is a few i64 that the result's shape depends on, such as the target
/// of a reshape. `infer` and `prepare` get its elements from `Operands::sizes`.
struct OperandRoles {
  static constexpr std::size_t all = std::numeric_limits<std::size_t>::max();

  std::size_t data = all;
  std::size_t sizes = 0;
};

/// One axis of one operand, and the result that `Builtin::kept_axis` is asked about.
struct OperandAxis {
  std::size_t operand = 0;
  int axis = 0;
  std::size_t result = 0;
};

/// An op that the planner can optimise. Its result depends only on its name, attributes and
/// operands, so the planner may merge duplicates, compute it ahead from constants, or skip it. A
/// subclass must define `infer` and `prepare`. The virtual functions below are optional. Each
/// enables an optimisation, or lets the op run on a GPU.
///
/// `infer`, `prepare`, `is_view`, `row_split` and `direct_call` are called whenever a run brings
/// other shapes. They must be quick, and must not allocate: see `Lengths` and `keep`.
class Builtin : public Op {
 public:
  /// How the op runs in a session on a GPU.
  enum class DeviceSupport : std::uint8_t {
    kernel,     ///< By its `lower`.
    expansion,  ///< As the ops of its `expand`.
    none,       ///< On the CPU.
  };

  /// What the op does with operands of f16 or bf16: see half.hpp.
  enum class HalfSupport : std::uint8_t {
    widened,  ///< It computes in f32, and never sees such an operand.
    /// It only moves elements. It takes them as they are stored, unless all of them are already at
    /// hand in f32.
    moved,
    stored,  ///< It always takes them as they are stored.
  };

  /// Which of the elementwise ops that follow this op can be fused into its kernel.
  enum class Fusibility : std::uint8_t {
    none,
    any,
    /// Only a `relu_gate` whose gate is the input of a max pooling. This is for the pooling's
    /// gradient, which gates by the pooled output instead. The result is the same, and the much
    /// larger input need not be kept.
    max_pool_relu_gate,
  };

  /// Two ops with equal `name`, `attributes` and operands must give equal results, because the
  /// planner merges them.
  explicit Builtin(std::string_view name, Attributes attributes = {}, OperandRoles roles = {})
      : name_(name), attributes_(std::move(attributes)), roles_(roles) {}

  std::string_view name() const final { return name_; }
  const Attributes& attributes() const { return attributes_; }
  std::size_t data_operands() const { return roles_.data; }
  /// Whether `operand`, one of `operands` in all, holds sizes.
  bool is_size_operand(std::size_t operand, std::size_t operands) const {
    return operand + roles_.sizes >= operands;
  }

  /// The axis of the result in which the op keeps that axis of an operand apart, or -1. Position
  /// `i` along that axis of the result must depend on no other position of the operand's axis, nor
  /// on its length, nor on `i` itself. The two axes are equally long, unless the operand's has
  /// length 1 and is broadcast.
  ///
  /// The result's symbolic shape follows from this, and so do the axes along which requests can be
  /// joined into a batch. By default the op keeps nothing apart.
  virtual int kept_axis(SymbolicOperands /*in*/, OperandAxis /*from*/) const { return -1; }
  /// Adds what `infer` and `kept_axis` cannot say to the results: lengths such as `past + n`, and
  /// the elements of small integer values. It must hold in every run that `infer` accepts.
  virtual void infer_symbols(SymbolicOperands /*in*/, std::span<Symbolic> /*out*/) const {}

  /// The op's results, built from simpler ops. A large op such as attention has this for GPUs, for
  /// export and for its gradient. It may leave null a result that only a `FusedGradient` reads. By
  /// default it throws.
  virtual std::vector<Value> expand(const std::vector<Value>& in) const;

  /// A function that gives `gradient` for any operand, and is valid while `backward` lives. An op
  /// with many operands, such as concat, overrides this to do the work that their gradients share
  /// only once.
  virtual std::function<Value(std::size_t)> gradient_rule(const Backward& backward) const {
    return [this, &backward](std::size_t operand) { return gradient(backward, operand); };
  }

  /// Whether, for these known shapes, the result has exactly the bytes of the first operand. The
  /// planner then reuses that operand's memory, and runs no kernel.
  virtual bool is_view(const Operands& /*in*/, const TensorType& /*out*/) const { return false; }
  /// A kernel that allows fusion must apply `KernelContext::fusion`: see `EpilogueMaker`.
  virtual Fusibility fusibility() const { return Fusibility::none; }
  /// By default, the op cannot be split by rows.
  virtual RowSplit row_split(const KernelSetup& /*setup*/) const { return {}; }
  /// By default, the op has no direct call.
  virtual DirectCall direct_call(const KernelSetup& /*setup*/) const { return {}; }
  /// An op that rearranges the second operand into the layout that the kernel reads fastest, or
  /// null if there is none. If the operand is a constant, such as frozen weights, the packer runs
  /// only once, when the plan is compiled. The packer is chosen for all shapes, so other operands
  /// may have open dimensions.
  virtual std::shared_ptr<const Builtin> packer(const Operands& /*in*/, kernels::Isa /*isa*/,
                                                bool /*is_constant*/) const {
    return nullptr;
  }
  /// If this is not 0, the kernel can read only what the `packer` gives, which takes that many
  /// operands from the second on. It finds the packer's result in place of each of them.
  virtual std::size_t packed_operands() const { return 0; }

  virtual HalfSupport half_support() const { return HalfSupport::widened; }

  virtual DeviceSupport device_support() const { return DeviceSupport::kernel; }
  /// Adds to `lowering` the kernels that compute the op on a GPU. By default it throws, so an op
  /// must override either this or `device_support`.
  virtual void lower(const KernelSetup& setup, Lowering& lowering) const;
  /// Which of the op's `operands` its GPU kernels read. `Lowering::operand` numbers them from the
  /// start of this range.
  virtual Range device_operands(std::size_t operands) const {
    return {0, static_cast<Index>(std::min(roles_.data, operands))};
  }
  /// As `packer`, for a constant second operand of an op that runs on a GPU.
  virtual std::shared_ptr<const Builtin> device_packer() const { return nullptr; }

 private:
  std::string_view name_;
  Attributes attributes_;
  OperandRoles roles_;
};

/// The `kept_axis` of an op whose operands broadcast together, and so line up at their last axes.
int broadcast_axis(SymbolicOperands in, OperandAxis from);

/// An op whose operands broadcast to its result.
struct Elementwise : Builtin {
  using Builtin::Builtin;

  /// One element of the result, from those of the operands, for the small integer values that
  /// shapes are computed in.
  virtual Dim infer_element(std::span<const Dim> /*in*/) const { return Dim::unknown(); }

  int kept_axis(SymbolicOperands in, OperandAxis from) const override {
    return broadcast_axis(in, from);
  }
  void infer_symbols(SymbolicOperands in, std::span<Symbolic> out) const override;
  RowSplit row_split(const KernelSetup& setup) const override {
    return broadcast_split(setup.in, setup.out, setup.out.shape.rank());
  }
};

/// The elements of `from` broadcast to the known shape `to`. Those that are not followed are
/// unknown.
std::vector<Dim> broadcast_elements(const Symbolic& from, const Shape& to);

/// Runs some pieces of `kernel` on the calling thread.
void compute_pieces(const Kernel& kernel, std::span<const Tensor> operands, const Tensor& result,
                    const Tensor& scratch, Range pieces);
/// Runs every piece of `kernel` on the calling thread, to fill `result`, and returns `result`.
Tensor compute_whole(const Kernel& kernel, std::span<const Tensor> operands, Tensor result);

/// How many of an op's `operands` are read, as opposed to supplying only a shape. A user's op reads
/// all of them.
std::size_t data_operands(const Op& op, std::size_t operands);

/// Adds a new op of class `O`, constructed from `parameters`, to the graph of `operands`.
template <class O, class... Parameters>
Value make(const std::vector<Arg>& operands, Parameters&&... parameters) {
  return apply_op(std::make_shared<const O>(std::forward<Parameters>(parameters)...), operands);
}

/// The kernel functions for the plan's instruction set and the element type of the op's result.
inline const kernels::Arithmetic& arithmetic(const KernelSetup& setup) {
  return kernels::arithmetic(setup.context->isa, setup.out.dtype);
}

/// Turns a step's `Fusion` into the `Epilogue` that a kernel function takes. Construct it in
/// `prepare`, and call it in `compute`, when the operands have addresses.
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

/// Weights of up to this size stay in a core's L2 cache from one chunk of rows to the next.
inline constexpr Index cached_weight_bytes = Index{1} << 20;

/// For `infer`, which must check that a type has a kernel before any instruction set is chosen.
inline const kernels::Arithmetic& any_arithmetic(DType dtype) {
  return kernels::arithmetic(kernels::Isa::baseline, dtype);
}

/// Throws `Errc::type_mismatch`, to say that the op is not defined for `type`.
[[noreturn]] void refuse_dtype(const TensorType& type);
void require_floating(const TensorType& type);

/// Throws `error`, blamed on the op `name` and on the user's line that passed `operand`. This is
/// for checks that are made before the op has a node. An error from `infer` is blamed
/// automatically.
[[noreturn]] void reject(std::string_view name, const Arg& operand, const Error& error);
/// `axis` of `x` as a number in `[0, rank)`. If there is no such axis, it calls `reject`.
int axis_of(std::string_view name, const Arg& x, int axis);

/// Rough nanoseconds to read or write that many bytes of cache.
inline double memory_cost(Index bytes) { return 0.03 * static_cast<double>(bytes); }
/// Rough nanoseconds for that many multiply-adds.
double product_cost(const KernelSetup& setup, double multiply_adds);

/// How many pieces to divide work of `cost` nanoseconds into. It is at least 1, and at most
/// `limit`.
Index piece_count(const KernelSetup& setup, double cost, Index limit);

/// `function`, moved into the plan's own memory. The result is small enough for `std::function` to
/// hold without allocating, so a built-in op passes its `Kernel::compute` through this.
template <class Function>
auto keep(const KernelSetup& setup, Function function) {
  return std::cref(setup.context->memory->make<Function>(std::move(function)));
}

/// A kernel that divides `[0, count)` evenly among its pieces, and calls `body(call, range)` for
/// each piece. Every range starts at a multiple of `grain`.
template <class Body>
Kernel split(const KernelSetup& setup, Index count, double cost, Body body, Index grain = 1) {
  const Index pieces = piece_count(setup, cost, kernels::ceil_div(count, grain));
  const auto compute = [=, work = std::move(body)](const KernelCall& call) {
    work(call, share(count, pieces, call.piece(), grain));
  };
  return {.compute = keep(setup, compute), .pieces = pieces, .cost = cost};
}

/// The `grain` for elementwise work, which keeps two pieces from writing to one cache line.
inline constexpr Index element_grain = 64;

}  // namespace troupe::detail
