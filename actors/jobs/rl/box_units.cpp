#include "actors/jobs/rl/box_units.hpp"

#include <cmath>

#include "actors/jobs/rl/agent_format.hpp"

namespace troupe::detail {

BoxUnits::BoxUnits(const rl::Box& box) {
  // A wider range counts as unbounded, since people write the largest float for "no bound". A range
  // below the reciprocal is not scaled by its width either, since the gradient divides by the
  // scale.
  constexpr double widest = 1e30;
  std::vector<float> centers;
  std::vector<float> scales;
  for (std::size_t i = 0; i < box.low.size(); ++i) {
    const double low = box.low[i];
    const double high = box.high[i];
    const double width = high - low;
    const bool has_middle = width > 1 / widest && width < widest;
    const double middle = has_middle ? low + (width / 2) : std::clamp(0.0, low, high);
    centers.push_back(static_cast<float>(middle));
    scales.push_back(
        static_cast<float>(has_middle ? width / 2 : std::clamp(std::abs(middle), 1.0, widest)));
    is_bounded &= width < widest;
  }
  center = tensor(centers, {std::ssize(centers)});
  scale = tensor(scales, {std::ssize(scales)});
}

std::pair<Value, Value> BoxUnits::as_variables(const Graph& scope) const {
  return {scope.variable(action_center_name, center, {.trainable = false}),
          scope.variable(action_scale_name, scale, {.trainable = false})};
}

}  // namespace troupe::detail
