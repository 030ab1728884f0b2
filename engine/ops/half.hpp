#pragma once

#include <optional>
#include <vector>

#include <troupe/op.hpp>

// Arithmetic on f16 and bf16, which have no kernels of their own. An op on them is built as the op
// on f32, between a cast of each operand and a rounding of the result:
//
//     exp(x)        is   rounded(exp(cast(x, f32)), f16)
//     exp(x) + y    is   rounded(exp(cast(x, f32)) + cast(y, f32), f16)
//
// In a graph, the second op reads the first one's result from before its rounding. So a chain of
// ops runs in f32 and fuses as usual, and a rounding is computed only where it is used. A user's
// `cast` is never skipped in this way. Arrays are computed op by op, so each of them is rounded.
namespace troupe::detail {

struct Node;

/// `x` in f32 if it is of f16 or bf16, and otherwise `x` itself.
Arg widened(const Arg& x);
/// `wide`, which is the result of arithmetic on `widened` operands of `dtype`, in that type. It is
/// `wide` itself unless that is of f32, and `dtype` is f16 or bf16.
Value rounded(const Value& wide, DType dtype);

/// `cast`, for a count, a coordinate or a factor that only goes into arithmetic with values of
/// `dtype`. Where that is f16 or bf16, the arithmetic gets `x` in f32.
Value cast_unrounded(const Arg& x, DType dtype);

/// The node of f32 that `widened` gives in place of `node`, or null if it would add a cast.
const Node* before_rounding(const Node& node);

/// The operands on which an op is built in place of its operands of f16 or bf16.
struct WidenedOperands {
  std::vector<Arg> operands;
  DType dtype;  ///< The type that its results are rounded to.
};

/// Nothing if `op` takes `operands` as they are. Throws if they mix floating-point types.
std::optional<WidenedOperands> widen_for(const Op& op, const std::vector<Arg>& operands);

}  // namespace troupe::detail
