#include "engine/ops/half.hpp"

#include "engine/graph/node.hpp"
#include "engine/ops/builtin.hpp"
#include "engine/ops/internal.hpp"

namespace troupe::detail {

const Node* before_rounding(const Node& node) {
  const bool is_skipped = is_half(node.type.dtype) && !node.graph->is_imperative() &&
                          node.kind == Node::Kind::op && is_implicit_cast(*node.op);
  return is_skipped ? node.inputs[0] : nullptr;
}

Arg widened(const Arg& x) {
  if (!is_half(x.dtype())) return x;
  const Node* wide = before_rounding(node_of(x));
  return {wide != nullptr ? handle_of(*wide) : cast(x, f32), x.where()};
}

Value rounded(const Value& wide, DType dtype) {
  return wide && is_half(dtype) && wide.dtype() == f32 ? implicit_cast(wide, dtype) : wide;
}

Value cast_unrounded(const Arg& x, DType dtype) {
  return is_half(dtype) && x.dtype() != dtype ? rounded(cast(x, f32), dtype) : cast(x, dtype);
}

std::optional<WidenedOperands> widen_for(const Op& op, const std::vector<Arg>& operands) {
  const auto has_halves = [](const Arg& x) { return is_half(x.dtype()); };
  const auto first = std::ranges::find_if(operands, has_halves);
  if (first == operands.end()) return std::nullopt;
  const auto* builtin = dynamic_cast<const Builtin*>(&op);
  if (builtin == nullptr || builtin->half_support() == Builtin::HalfSupport::stored)
    return std::nullopt;
  // An op that reads no elements may still take its result's type from its first operand.
  const std::size_t typed = std::clamp<std::size_t>(builtin->data_operands(), 1, operands.size());
  if (first >= operands.begin() + static_cast<Index>(typed)) return std::nullopt;

  for (const Arg& x : std::span(operands).first(typed)) {
    if (!is_floating(x.dtype())) continue;
    if (x.dtype() != first->dtype()) {
      reject(op.name(), x,
             make_error(Errc::type_mismatch,
                        "{} and {} have different element types. Cast one of them", first->type(),
                        x.type()));
    }
    if (builtin->half_support() == Builtin::HalfSupport::moved &&
        before_rounding(node_of(x)) == nullptr)
      return std::nullopt;
  }
  WidenedOperands wide{operands, first->dtype()};
  for (Arg& x : wide.operands) x = widened(x);
  return wide;
}

}  // namespace troupe::detail
