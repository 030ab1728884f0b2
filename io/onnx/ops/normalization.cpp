#include "engine/ops/half.hpp"
#include "engine/ops/row_norm.hpp"
#include "engine/ops/view.hpp"
#include "io/onnx/layout.hpp"

namespace troupe::detail::onnx {
namespace {

struct Standardized {
  Standardized(const Value& x, const std::vector<int>& axes, double epsilon) {
    const Permuted permuted(x);
    const std::vector<int> own = permuted.axes_of(axes);
    const Value middle = mean(permuted.base, own, {true});
    const Value centred = permuted.base - middle;
    const Value spread = mean(square(centred), own, {true});
    const Value inverse = rsqrt(spread + epsilon);
    result = permuted.restore(centred * inverse);
    centre = permuted.restore(middle);
    variance = permuted.restore(spread);
    factor = permuted.restore(inverse);
  }

  Value result;
  Value centre;
  Value variance;
  Value factor;
};

Value scaled_and_shifted(const Value& x, const Value& scale, const Value& shift) {
  return in_common_layout({x, scale, shift}, [](const Values& v) { return v[0] * v[1] + v[2]; });
}

Value by_channel(const Value& x, const Value& scale, const Value& shift) {
  return scaled_and_shifted(x, along_axis(scale, 1, x.rank()), along_axis(shift, 1, x.rank()));
}

double epsilon_of(const Call& call) { return call.real("epsilon", 1e-5); }

Results batch_normalized(const Call& call) {
  const Value x = call[0];
  if (call.integer("training_mode", 0) == 0) {
    const Value scale = call[1] * rsqrt(call[4] + epsilon_of(call));
    // Without `spatial`, which opset 9 dropped, each pixel has statistics of its own.
    const bool is_by_pixel = call.integer("spatial", 1) == 0 && scale.rank() > 1;
    return {(is_by_pixel ? scaled_and_shifted : by_channel)(x, scale, call[2] - call[3] * scale)};
  }
  std::vector<int> axes = axes_between(0, x.rank());
  std::erase(axes, 1);
  const Standardized batch(x, axes, epsilon_of(call));
  const auto blend = [momentum = call.real("momentum", 0.9)](const Value& running,
                                                             const Value& now) {
    return running * momentum + reshape_like(now, running) * (1 - momentum);
  };
  return {by_channel(batch.result, call[1], call[2]), blend(call[3], batch.centre),
          blend(call[4], batch.variance)};
}

Results instance_normalized(const Call& call) {
  const Standardized each(call[0], axes_between(2, call[0].rank()), epsilon_of(call));
  return {by_channel(each.result, call[1], call[2])};
}

Results group_normalized(const Call& call) {
  const Index groups = call.integer("num_groups", 0);
  constexpr std::string_view rule = "its groups must divide the channels";
  require(call[0].rank() >= 2 && groups > 0, rule);
  const Sizes lengths = sizes_of(call[0]);
  const Value x = require_that(call[0], is_equal(lengths[1] % groups, 0), rule);
  const auto in_parts = [&](const Value& whole, const Size& parts) {
    return reshape_to(whole,
                      {lengths[0], parts, product_of(std::span(lengths).subspan(1)) / parts});
  };
  // Opset 18 has a scale for each group, and opset 21 one for each channel.
  const Size scales = product_of(sizes_of(call[1]));
  const Value y = require_that(Standardized(in_parts(x, groups), {2}, epsilon_of(call)).result,
                               greater_of(is_equal(scales, groups), is_equal(scales, lengths[1])),
                               "it needs a scale for each group, or for each channel");
  return {reshape_like(by_channel(in_parts(y, scales), call[1], call[2]), x)};
}

Results layer_normalized(const Call& call) {
  const int axis = call.axis(-1, call[0].rank());
  const Value y = row_norm(call[0], call[1], call.has(2) ? call[2] : Value(),
                           {.axis = axis, .epsilon = epsilon_of(call)});
  if (call.node.outputs.size() == 1) return {y};
  // The statistics of f16 and bf16 are given in f32.
  const Standardized layer(widened(call[0]), axes_between(axis, call[0].rank()), epsilon_of(call));
  return {y, layer.centre, layer.factor};
}

Results rms_normalized(const Call& call) {
  return {row_norm(call[0], call[1], {},
                   {call.axis(-1, call[0].rank()), epsilon_of(call), /*centres=*/false})};
}

Results mean_variance_normalized(const Call& call) {
  const int rank = call[0].rank();
  const Dims axes = call.integers("axes", Dims{0, 2, 3});
  const Standardized all(call[0], axes.empty() ? axes_between(0, rank) : checked_axes(axes, rank),
                         0);
  return {(call[0] - all.centre) / (sqrt(all.variance) + call.real("epsilon", 1e-9))};
}

Results length_normalized(const Call& call) {
  const Value x = call[0];
  const int axis = call.axis(-1, x.rank());
  const Index p = call.integer("p", 2);
  require(p == 1 || p == 2, "p must be 1 or 2");
  const Value length = p == 1 ? sum(abs(x), axis, {true}) : sqrt(sum(square(x), axis, {true}));
  return {x / where(equal(length, 0), 1, length)};
}

Results response_normalized(const Call& call) {
  const Permuted permuted(call[0]);
  const int axis = permuted.order[checked_axis(1, permuted.base.rank())];
  const Index size = call.integer("size", 0);
  require(size > 0 && size < 1 << 16, "its size must be from 1 to 65,535");
  Dims before(permuted.base.rank());
  Dims after = before;
  before[axis] = (size - 1) / 2;
  after[axis] = size / 2;
  const Value squares = pad(square(permuted.base), before, after);
  const Size channels = size_along(permuted.base, axis);
  call.budget.spend_ops(5 * size);
  Value total;
  for (Index i = 0; i < size; ++i) {
    const Value shifted = slice_by(squares, {{axis, i, channels + i}});
    total = total ? total + shifted : shifted;
  }
  const Value divisor =
      total * (call.real("alpha", 1e-4) / static_cast<double>(size)) + call.real("bias", 1);
  return {permuted.restore(permuted.base * pow(divisor, -call.real("beta", 0.75)))};
}

}  // namespace

void add_normalization(Converters& all) {
  all["BatchNormalization"] = {batch_normalized, "epsilon is_test momentum spatial training_mode",
                               3};
  all["GroupNormalization"] = {group_normalized, "epsilon num_groups stash_type"};
  all["InstanceNormalization"] = {instance_normalized, "epsilon"};
  all["LayerNormalization"] = {layer_normalized, "axis epsilon stash_type"};
  all["LpNormalization"] = {length_normalized, "axis p"};
  all["LRN"] = {response_normalized, "alpha beta bias size"};
  all["MeanVarianceNormalization"] = {mean_variance_normalized, "axes epsilon"};
  all["RMSNormalization"] = {rms_normalized, "axis epsilon stash_type"};
}

}  // namespace troupe::detail::onnx
