#include "io/onnx/patterns/recognize.hpp"

#include "engine/ops/attention.hpp"
#include "engine/ops/builtin.hpp"
#include "io/onnx/patterns/patterns.hpp"

namespace troupe::detail::onnx {
namespace {

/// Attention that writes its result in the other layout, if `result` transposes it to that layout.
Value as_transposed_attention(const Term& result) {
  if (!result.is("attention") || !result.swapped(-3, -2).is_in_order() ||
      result.rank() != result.node().type.shape.rank())
    return {};
  AttentionSpec spec = *as_attention(*result.node().op);
  const bool is_time_first = spec.result_layout == HeadLayout::time_first;
  spec.result_layout = is_time_first ? HeadLayout::heads_first : HeadLayout::time_first;
  std::vector<Arg> operands;
  for (const Node* input : result.node().inputs)
    operands.emplace_back(handle_of(*input), result.node().where);
  return apply_attention(operands, spec);
}

}  // namespace

Value recognized(const Value& result) {
  if (!is_floating(result.dtype()) || result.rank() == 0) return result;
  const Term whole(result);
  if (Value attention = as_transposed_attention(whole)) return attention;
  // The converters put transposes after the ops that they can, so the patterns are behind those.
  const Value inner = handle_of(whole.node());
  if (inner.rank() == 0) return result;
  for (const auto pattern : {as_activation, as_norm, as_rotary_embedding, as_scaled_dot_product}) {
    if (const Value found = pattern(Term(inner))) return whole.with_node(node_of(found)).value();
  }
  return result;
}

}  // namespace troupe::detail::onnx
