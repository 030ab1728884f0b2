#pragma once

#include <optional>
#include <utility>
#include <vector>

#include <troupe/op.hpp>
#include <troupe/ops/matmul.hpp>

#include "kernels/core/arithmetic.hpp"

// Ops that gradients and composite ops are built from, and that users do not see.
namespace troupe::detail {

/// The name of the op that records where in its window each maximum of a pooling is. The fusion
/// pass looks for this name.
inline constexpr std::string_view max_pool_choices = "max_pool2d_choices";

/// `operand` as a value. A number becomes a constant of `dtype` in the graph of `beside`.
Arg as_value(const Operand& operand, const Arg& beside, DType dtype);
/// Both operands as values. At least one must be a value, and a number takes its element type.
std::vector<Arg> as_values(const Operand& a, const Operand& b);

/// `x` where `gate` is positive, else 0.
Value relu_gate(const Arg& x, const Arg& gate);
/// `x * (1 - gate^2)`.
Value tanh_gate(const Arg& x, const Arg& gate);
/// Applies any unary function, including those that have no public op.
Value apply_unary(kernels::Unary kind, const Arg& x);
/// The remainder of floating point, with the sign of `a`.
Value float_remainder(const Arg& a, const Arg& b);
std::optional<kernels::Unary> as_unary(const Op& op);
bool is_binary(const Op& op, kernels::Binary kind);

/// The cast that `rounded` adds, which differs from a user's only in that ops may skip it.
Value implicit_cast(const Arg& x, DType dtype);
bool is_implicit_cast(const Op& op);
/// As `matmul`, but never a `half_weight_product`.
Value plain_matmul(const Arg& a, const Arg& b, MatmulOptions options);

/// `x` broadcast to the run-time shape of `like`.
Value broadcast_like(const Arg& x, const Arg& like);
/// The gradient of a broadcast: sums `x` over the axes along which `like` was broadcast.
Value sum_like(const Arg& x, const Arg& like);

/// The number of elements along `axes` of `x`, less `minus`, as a scalar of the element type of
/// `x`.
Value count_along(const Arg& x, std::vector<int> axes, kernels::Index minus = 0);

struct ScatterOptions {
  int axis = 0;
  /// Whether indices are as for `gather_elements`, and not `gather`.
  bool per_element = false;
  /// Combines an element with its update. If it is not set, the last update replaces the element.
  std::optional<kernels::Binary> merge{};
  bool allow_negative = true;  ///< Whether a negative index counts from the end, or fails the run.
};

/// `x`, with `updates` in the places that a gather with `indices` would read.
Value scatter(const Arg& x, const Arg& indices, const Arg& updates, const ScatterOptions& options);

/// For each row of `x`, the element at its class. Negative classes are refused.
Value pick_classes(const Arg& x, const Arg& classes);

}  // namespace troupe::detail
