#include <troupe/autodiff.hpp>

#include "engine/ops/builtin.hpp"
#include "engine/ops/half.hpp"
#include "engine/ops/internal.hpp"
#include "engine/ops/row_norm.hpp"
#include "engine/ops/view.hpp"

namespace troupe {

using namespace detail;

Value layer_norm(const Arg& x, const Arg& scale, const Arg& bias, LayerNormOptions options) {
  const Value result =
      row_norm(x, scale, bias, {axis_of("layer_norm", x, options.axis), options.epsilon, true});
  return require_same_shape("layer_norm", Arg(result, x.where()), x);
}

Value rms_norm(const Arg& x, const Arg& scale, RmsNormOptions options) {
  const Value result =
      row_norm(x, scale, {}, {axis_of("rms_norm", x, options.axis), options.epsilon, false});
  return require_same_shape("rms_norm", Arg(result, x.where()), x);
}

BatchNormResult batch_norm(const Arg& x, const Arg& scale, const Arg& bias, const Arg& running_mean,
                           const Arg& running_variance, BatchNormOptions options) {
  const DType dtype = x.dtype();
  const auto is_alike = [&](const Arg& operand) { return operand.dtype() == dtype; };
  if (is_half(dtype) &&
      std::ranges::all_of(std::array{scale, bias, running_mean, running_variance}, is_alike)) {
    const auto [y, centre, spread] =
        batch_norm(widened(x), widened(scale), widened(bias), widened(running_mean),
                   widened(running_variance), options);
    return {rounded(y, dtype), rounded(centre, dtype), rounded(spread, dtype)};
  }
  const int channel = axis_of("batch_norm", x, options.layout == Layout::channels_last ? -1 : 1);
  const auto checked = [&](const Arg& operand) {
    return require_per_channel("batch_norm", operand, x, channel);
  };
  const Value old_mean = checked(running_mean);
  const Value old_variance = checked(running_variance);
  std::vector<int> axes;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axis != channel) axes.push_back(axis);
  }
  const auto per_channel = [&](Value v) {
    for (int axis = channel + 1; axis < x.rank(); ++axis) v = unsqueeze(v, -1);
    return v;
  };

  const Value centre = options.training ? mean(x, axes) : old_mean;
  const Value centred = x - per_channel(centre);
  const Value spread = options.training ? mean(square(centred), axes) : old_variance;
  const Value output = centred * per_channel(rsqrt(spread + options.epsilon) * checked(scale)) +
                       per_channel(checked(bias));
  if (!options.training) return {output, running_mean, running_variance};

  // A batch of one value would otherwise put 0 / 0 in the running variance for good.
  const Value unbiased = spread * (count_along(x, axes) / maximum(count_along(x, axes, 1), 1));
  const auto blend = [&](const Arg& running, const Value& batch) {
    return stop_gradient(running * (1 - options.momentum) + batch * options.momentum);
  };
  return {output, blend(old_mean, centre), blend(old_variance, unbiased)};
}

}  // namespace troupe
