#include "actors/jobs/rl/action_parts.hpp"

#include <numeric>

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

/// The number of values of each of a discrete part's choices.
std::vector<Index> counts_of(const ActionPart& part) {
  std::vector<Index> counts(part.low.size());
  std::ranges::transform(part.high.values<Index>(), part.low.values<Index>(), counts.begin(),
                         [](Index high, Index low) { return high - low + 1; });
  return counts;
}

/// `remaining` comes in as the number of combinations of this part and the later ones, and goes out
/// as that of the later ones alone.
Value decode_digits(const ActionPart& part, const Value& chosen, Index& remaining) {
  const std::vector<Index> counts = counts_of(part);
  std::vector<Index> strides;
  strides.reserve(counts.size());
  for (const Index each : counts) strides.push_back(remaining /= each);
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

std::pair<Value, Value> environment_mask(const rl::EnvironmentSpec& spec, const Value& joint) {
  if (!spec.action_parts || as_mixed(spec.actions).discrete.counts.size() != 1)
    return {joint, joint};
  std::vector<Index> counts;
  for (const ActionPart& part : spec.action_parts->all) {
    if (part.is_discrete) std::ranges::copy(counts_of(part), std::back_inserter(counts));
  }
  if (counts.size() == 1) return {joint, joint};
  const auto columns = [&](const Value& of, const std::vector<Index>& chosen) {
    return gather(of, of.graph().constant(tensor(chosen, {std::ssize(chosen)})), 1);
  };
  // A signature may start at any value, so this one only has to have the right type.
  const Value own = columns(joint, std::vector<Index>(std::reduce(counts.begin(), counts.end())));
  std::vector<Index> digits(joint.shape()[1]);
  Value allowed;
  Index stride = std::ssize(digits);
  Index first = 0;
  for (const Index count : counts) {
    stride /= count;
    for (Index i = 0; i < std::ssize(digits); ++i) digits[i] = first + (i / stride % count);
    allowed = allowed ? minimum(allowed, columns(own, digits)) : columns(own, digits);
    first += count;
  }
  return {own, allowed};
}

}  // namespace troupe::detail
