#include "io/onnx/patterns/recognize.hpp"

#include <troupe/autodiff.hpp>

#include "engine/ops/attention.hpp"
#include "engine/ops/builtin.hpp"
#include "engine/ops/half.hpp"
#include "io/onnx/patterns/patterns.hpp"
#include "io/onnx/quantized/quantized.hpp"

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

/// `precision` is the type that the model's constants were rounded to.
Value recognized_in(const Value& result, DType precision) {
  const Term whole(result);
  if (Value attention = as_transposed_attention(whole)) return attention;
  // The converters put transposes after the ops that they can, so the patterns are behind those.
  const Value inner = handle_of(whole.node());
  if (inner.rank() == 0) return result;
  Value found = as_activation(Term(inner), precision);
  if (const Value sums = as_scaled_sums(inner)) return whole.with_node(node_of(sums)).value();
  for (const auto pattern : {as_norm, as_rotary_embedding, as_scaled_dot_product}) {
    if (!found) found = pattern(Term(inner));
  }
  return found ? whole.with_node(node_of(found)).value() : result;
}

}  // namespace

Value as_computed_anyway(const Value& value) {
  const Node& source = *reshape_sources(node_of(value)).back();
  return Term(handle_of(source)).is("softmax") ? stop_gradient(value) : value;
}

Value recognized(const Value& result) {
  const DType dtype = result.dtype();
  if (!is_floating(dtype) || result.rank() == 0) return result;
  if (!is_half(dtype)) return recognized_in(result, dtype);
  const Node* wide = before_rounding(node_of(result));
  if (wide == nullptr) return result;
  const Value found = recognized_in(handle_of(*wide), dtype);
  return &node_of(found) == wide ? result : rounded(found, dtype);
}

}  // namespace troupe::detail::onnx
