#include "actors/jobs/rl/action_parts.hpp"

#include <troupe/ops.hpp>

#include "engine/tensor/shapes.hpp"

namespace troupe::detail {
namespace {

Value clip_to(const Value& rows, const Tensor& low, const Tensor& high) {
  return minimum(maximum(rows, rows.graph().constant(low)), rows.graph().constant(high));
}

Value decode_box(const ActionPart& part, const Value& columns) {
  constexpr double largest_integer = 0x1p63 - 1024;  // The largest that both f64 and i64 hold.
  Value numbers = cast(columns, f64);
  if (part.type.dtype == boolean) numbers = cast(not_equal(numbers, 0), f64);
  if (!is_floating(part.type.dtype))
    numbers = cast(clip(numbers, -largest_integer, largest_integer), i64);
  return clip_to(numbers + columns.graph().constant(part.origin), part.low, part.high);
}

/// `remaining` comes in as the number of combinations of this part and the later ones, and goes out
/// as that of the later ones alone.
Value decode_digits(const ActionPart& part, const Value& chosen, Index& remaining) {
  std::vector<Index> counts;
  std::vector<Index> strides;
  for (Index i = 0; i < part.low.size(); ++i) {
    counts.push_back(part.high.values<Index>()[i] - part.low.values<Index>()[i] + 1);
    strides.push_back(remaining /= counts.back());
  }
  const Graph graph = chosen.graph();
  const Value count = graph.constant(tensor(counts, part.low.shape()));
  const Value above = unsqueeze(chosen, 1) / graph.constant(tensor(strides, part.low.shape()));
  return above - (above / count * count) + graph.constant(part.low);
}

}  // namespace

std::vector<NamedValue> environment_actions(const rl::EnvironmentSpec& spec, const Value& chosen) {
  const auto* box = std::get_if<rl::Box>(&spec.actions);
  Value fitted = chosen;
  if (box != nullptr) {
    const Shape shape{std::ssize(box->low)};
    fitted = clip_to(chosen, tensor(box->low, shape), tensor(box->high, shape));
  }
  if (!spec.action_parts) return {{"action", fitted}};

  std::vector<NamedValue> actions;
  Index remaining = box != nullptr ? 0 : std::get<rl::Discrete>(spec.actions).count;
  Index end = 0;
  for (const ActionPart& part : spec.action_parts->all) {
    const Index begin = std::exchange(end, end + part.low.size());
    const Value numbers =
        box != nullptr ? decode_box(part, slice(fitted, {{.axis = 1, .begin = begin, .end = end}}))
                       : decode_digits(part, fitted, remaining);
    actions.push_back(
        {part.name, reshape(cast(numbers, part.type.dtype), with_rows(any_dim, part.type.shape))});
  }
  return actions;
}

}  // namespace troupe::detail
