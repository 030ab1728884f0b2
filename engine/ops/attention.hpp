#pragma once

#include <limits>
#include <optional>
#include <vector>

#include <troupe/op.hpp>
#include <troupe/ops/attention.hpp>

#include "kernels/core/attention.hpp"

namespace troupe::detail {

/// Counted from the end.
inline int heads_axis(HeadLayout layout) { return layout == HeadLayout::heads_first ? -3 : -2; }
inline int time_axis(HeadLayout layout) { return layout == HeadLayout::heads_first ? -2 : -3; }

/// The parameters of the op "attention". They go beyond `AttentionOptions`, to match the ways in
/// which a model's file may spell attention out.
struct AttentionSpec {
  HeadLayout q_layout = HeadLayout::heads_first;
  HeadLayout k_layout = HeadLayout::heads_first;
  HeadLayout v_layout = HeadLayout::heads_first;
  HeadLayout result_layout = HeadLayout::heads_first;
  std::optional<double> scale{};
  bool causal = false;
  /// What replaces a score where a boolean mask is false.
  double hidden_score = -std::numeric_limits<double>::infinity();
  kernels::ZeroedRows zeroed = kernels::ZeroedRows::fully_masked;
};

/// `operands` are `q`, `k`, `v` and perhaps a mask.
Value apply_attention(const std::vector<Arg>& operands, const AttentionSpec& spec);
/// Null unless `op` is attention.
const AttentionSpec* as_attention(const Op& op);

/// The heads-first keys or values `x`, with a head for each head of `q`.
Value for_each_query_head(const Value& x, const Value& q);
/// As `softmax`, but a row of nothing but minus infinity gives zeros.
Value softmax_or_zeros(const Value& scores);
/// Transposes `x` from either `HeadLayout` to the other.
Value swap_heads_and_time(const Arg& x);

/// `x * cos + concat({-b, a}, -1) * sin`, where `a` and `b` are the halves of the last axis of `x`.
/// That axis must have one known, even length in all three operands. The other axes broadcast.
Value rotary_embedding(const Arg& x, const Arg& cos, const Arg& sin);

}  // namespace troupe::detail
