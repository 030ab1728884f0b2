#pragma once

#include <bit>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include <troupe/op.hpp>
#include <troupe/ops.hpp>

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
  int bias = -1;  ///< The operand's number, if there is one.
  bool relu = false;
  int gate = -1;
  bool is_tanh_gate = false;
  std::optional<kernels::Unary> map;
};

struct KernelContext {
  kernels::Isa isa = kernels::Isa::baseline;
  Fusion fusion;
};

/// An op's settings. Each op's constructor shows their order, on which the ONNX writer relies.
using Attributes = std::vector<Index>;

/// Numbers and lists of numbers, end to end. Floating point is kept as its bits.
template <class... Parts>
Attributes listed(const Parts&... parts) {
  Attributes numbers;
  const auto add = [&]<class Part>(const Part& part) {
    if constexpr (std::ranges::range<Part>) {
      numbers.insert(numbers.end(), part.begin(), part.end());
    } else if constexpr (std::floating_point<Part>) {
      numbers.push_back(std::bit_cast<Index>(part));
    } else {
      numbers.push_back(static_cast<Index>(part));
    }
  };
  (add(parts), ...);
  return numbers;
}

/// An op that the planner understands: it is pure, so it may be merged, folded or skipped.
class Builtin : public Op {
 public:
  static constexpr std::size_t all_operands = std::numeric_limits<std::size_t>::max();

  /// Which later ops the kernel can do on the way.
  enum class Epilogue : std::uint8_t {
    none,
    any,
    product,     ///< A bias, a relu and a `relu_gate`.
    input_gate,  ///< A `relu_gate` whose gate is the op's own first operand.
  };

  /// Ops with equal `name`, `attributes` and operands give equal results. Operands after the
  /// first `data_operands` lend only their shapes: they need not be computed, and get no gradient.
  explicit Builtin(std::string_view name, Attributes attributes = {},
                   std::size_t data_operands = all_operands)
      : name_(name), attributes_(std::move(attributes)), data_operands_(data_operands) {}

  std::string_view name() const final { return name_; }
  const Attributes& attributes() const { return attributes_; }
  std::size_t data_operands() const { return data_operands_; }

  /// Whether, for these known shapes, the result has just the bytes of the first operand.
  virtual bool is_view(const Operands& /*in*/, const TensorType& /*out*/) const { return false; }
  virtual Epilogue epilogue() const { return Epilogue::none; }

 private:
  std::string_view name_;
  Attributes attributes_;
  std::size_t data_operands_;
};

/// How many of an op's operands are read, rather than only measured.
std::size_t data_operands(const Op& op, std::size_t operands);

template <class O, class... Parameters>
Value make(const std::vector<Arg>& operands, Parameters&&... parameters) {
  return apply_op(std::make_shared<const O>(std::forward<Parameters>(parameters)...), operands);
}

inline const kernels::Arithmetic& arithmetic(const KernelSetup& setup) {
  return kernels::arithmetic(setup.context->isa, setup.out.dtype);
}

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
  return {.compute =
              [=](const KernelCall& call) {
                body(call,
                     pieces == 1 ? Range{0, count} : share(count, pieces, call.piece(), grain));
              },
          .pieces = pieces,
          .cost = cost};
}

/// Pieces of elementwise work start on separate cache lines.
inline constexpr Index element_grain = 64;

}  // namespace troupe::detail
