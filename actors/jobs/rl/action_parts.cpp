#include "actors/jobs/rl/action_parts.hpp"

#include <troupe/ops.hpp>

#include "actors/jobs/rl/spaces.hpp"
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
  const Value above = chosen / graph.constant(tensor(strides, part.low.shape()));
  return above - (above / count * count) + graph.constant(part.low);
}

/// Clips the continuous numbers of rows of actions, and leaves the choices before them alone.
Value clip_to_box(const Value& chosen, const rl::Mixed& space) {
  const auto& [discrete, box] = space;
  if (box.low.empty()) return chosen;
  std::vector<float> low(discrete.counts.size(), 0);
  std::vector<float> high(discrete.counts.begin(), discrete.counts.end());
  low.insert(low.end(), box.low.begin(), box.low.end());
  high.insert(high.end(), box.high.begin(), box.high.end());
  const Shape shape{std::ssize(low)};
  return clip_to(chosen, tensor(low, shape), tensor(high, shape));
}

}  // namespace

std::vector<NamedValue> environment_actions(const rl::EnvironmentSpec& spec, const Value& chosen) {
  const rl::Mixed space = as_mixed(spec.actions);
  const Value fitted = clip_to_box(chosen, space);
  if (!spec.action_parts) return {{"action", fitted}};

  const Value rows = fitted.rank() == 1 ? unsqueeze(fitted, 1) : fitted;
  const auto take = [&](Index& column, Index size) {
    column += size;
    return slice(rows, {{.axis = 1, .begin = column - size, .end = column}});
  };
  const std::vector<Index>& counts = space.discrete.counts;
  Index next_choice = 0;
  Index next_number = std::ssize(counts);
  const bool is_joint = counts.size() == 1;
  Index remaining = is_joint ? counts[0] : 0;
  const auto decode = [&](const ActionPart& part) {
    if (!part.is_discrete) return decode_box(part, take(next_number, part.low.size()));
    if (is_joint)
      return decode_digits(part, cast(slice(rows, {{.axis = 1, .begin = 0, .end = 1}}), i64),
                           remaining);
    return cast(take(next_choice, part.low.size()), i64) + rows.graph().constant(part.low);
  };

  std::vector<NamedValue> actions;
  for (const ActionPart& part : spec.action_parts->all) {
    actions.push_back({part.name, reshape(cast(decode(part), part.type.dtype),
                                          with_rows(any_dim, part.type.shape))});
  }
  return actions;
}

}  // namespace troupe::detail
