#include <cmath>

#include "engine/graph/node.hpp"
#include "engine/ops/half.hpp"
#include "engine/ops/internal.hpp"
#include "io/onnx/layout.hpp"

// Each axis is resized in turn, by gathering with tables of positions and weights. The tables are
// built from ordinary ops, which a plan computes ahead if the lengths are known.

namespace troupe::detail::onnx {
namespace {

using kernels::Unary;

/// The resizing of one axis.
struct AxisScaling {
  int axis = 0;
  Size from;
  Size to;
  Size is_unchanged;
  // These are f32 scalars. `begin` and `end` are the region of interest, as fractions of the axis,
  // and are null unless the input is cropped.
  Value scale;
  Value begin;
  Value end;

  Value real(const Size& size) const { return cast(size.value(scale), f32); }

  /// The input coordinate of each output position, as f64.
  Value sources(std::string_view mode) const {
    const Value positions = positions_below(to, scale);
    Value moved = cast(moved_to(mode, cast(positions, f32)), f64);
    if (is_unchanged == 0) return moved;
    return where(cast(is_unchanged.value(scale), boolean), cast(positions, f64), moved);
  }

  /// The coordinates are computed in f32, as in other runtimes, so that a tie between two nearest
  /// pixels is broken the same way.
  Value moved_to(std::string_view mode, const Value& at) const {
    if (mode == "asymmetric") return at / scale;
    if (mode == "tf_half_pixel_for_nn") return (at + 0.5) / scale;
    if (mode == "half_pixel") return (at + 0.5) / scale - 0.5;
    const Value last = real(from - 1);
    const Value steps = real(to - 1);
    const Value is_single = equal(steps, 0);
    if (mode == "align_corners") return where(is_single, 0, at * last / steps);
    if (mode == "pytorch_half_pixel") return where(is_single, 0, (at + 0.5) / scale - 0.5);
    if (mode == "tf_crop_and_resize")
      return where(is_single, (begin + end) * last / 2,
                   begin * last + at * (end - begin) * last / steps);
    const Value length = real(from);
    return length / 2 * (1 - (steps + 1) / (scale * length)) + (at + 0.5) / scale - 0.5;
  }

  /// The pixels of the input that are nearest to coordinates that are whole numbers.
  Value clamped(const Value& whole) const {
    return maximum(minimum(cast(whole, i64), (from - 1).value(scale)), 0);
  }
};

std::string_view coordinate_mode(const Call& call) {
  if (call.opset < 11) return "asymmetric";
  return call.choice("coordinate_transformation_mode",
                     {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                      "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"});
}

Value rounded_down(const Value& x) { return apply_unary(Unary::floor, x); }
Value rounded_up(const Value& x) { return apply_unary(Unary::ceil, x); }

Value nearest_along(const Call& call, const Value& x, const AxisScaling& scaling) {
  const std::string_view rule =
      call.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  const Value at = scaling.sources(coordinate_mode(call));
  const double half = rule.starts_with("round") ? 0.5 : 0;
  Value nearest = rule == "ceil" || rule == "round_prefer_floor" ? rounded_up(at - half)
                                                                 : rounded_down(at + half);
  if (call.opset < 11) nearest = where(less(scaling.scale, 1), rounded_up(at), rounded_down(at));
  return gather(x, scaling.clamped(nearest), scaling.axis);
}

Value cubic_weights(const Value& distance, double a) {
  return where(less_equal(distance, 1), ((a + 2) * distance - (a + 3)) * distance * distance + 1,
               where(less(distance, 2), a * (((distance - 5) * distance + 8) * distance - 4), 0));
}

/// The tables are `[taps, positions]`. Each output position is a weighted sum of its taps.
Value interpolated_along(const Call& call, const Value& x, const AxisScaling& scaling,
                         bool is_cubic) {
  const bool smooths = call.integer("antialias", 0) != 0;
  const bool excludes_outside = call.integer("exclude_outside", 0) != 0;
  const Value squeezing =
      smooths ? cast(minimum(scaling.scale, 1), f64) : call.constant(scalar(1.));
  Size reach = size_from(call, rounded_up((is_cubic ? 2 : 1) / squeezing));
  reach = require_that(reach, is_less(0, reach) * is_less(reach, 1 << 16),
                       "it shrinks its input too far");
  const Value taps = positions_below(choose(scaling.is_unchanged, 1, 2 * reach), x) +
                     choose(scaling.is_unchanged, 0, 1 - reach).value(x);

  const Value at = scaling.sources(coordinate_mode(call));
  const Value pixels = rounded_down(at) + unsqueeze(cast(taps, f64), 1);
  const Value inside = scaling.clamped(pixels);
  const Value distance = abs(pixels - at) * squeezing;
  Value weights = is_cubic ? cubic_weights(distance, call.real("cubic_coeff_a", -0.75))
                           : maximum(1 - distance, 0);
  if (excludes_outside) weights = where(equal(cast(inside, f64), pixels), weights, 0);
  // A pixel of no weight is not read, since 0 times an infinity would be NaN.
  const Value read = where(equal(weights, 0), scaling.clamped(rounded_down(at + 0.5)), inside);
  if (smooths || excludes_outside) weights = weights / sum(weights, 0);
  weights = cast_unrounded(weights, x.dtype());
  for (int later = scaling.axis + 1; later < x.rank(); ++later) weights = unsqueeze(weights, -1);
  return sum(gather(x, read, scaling.axis) * weights, scaling.axis);
}

/// One element of a vector of floating point, as f32. Exporters concatenate constant scales for the
/// batch and the channels with computed ones, so this looks for the part that holds the element.
Value real_at(const Call& call, const Value& list, Index at) {
  const Node& node = node_of(list);
  if (node.op && node.op->name() == "concat" && list.rank() == 1 && list.shape().is_known()) {
    for (const Node* part : node.inputs) {
      if (at < part->type.shape[0])
        return cast(gather(handle_of(*part), call.constant(scalar(at))), f32);
      at -= part->type.shape[0];
    }
  }
  return cast(gather(reshape(list, {any_dim}), call.constant(scalar(at))), f32);
}

/// Sets the scale, and the length that it gives.
void scale_by(const Call& call, AxisScaling& scaling, const Value& scale) {
  scaling.scale = scale;
  scaling.is_unchanged = size_from(call, equal(scale, 1));
  // The graph can follow a length that is multiplied by a whole number.
  if (const Tensor known = call.known(scale)) {
    const float factor = known.values<float>()[0];
    if (factor >= 0 && factor < 0x1p20F && factor == std::floor(factor)) {
      scaling.to = scaling.from * static_cast<Index>(factor);
      return;
    }
  }
  scaling.to = size_from(call, rounded_down(scale * scaling.real(scaling.from)));
}

void resize_to(const Call& call, AxisScaling& scaling, const Size& length) {
  scaling.to = length;
  scaling.is_unchanged = is_equal(scaling.from, length);
  const auto real = [&](const Size& size) { return cast(size.value(call[0]), f32); };
  scaling.scale = where(equal(real(scaling.from), 0), 1, real(length) / real(scaling.from));
}

/// Applies `keep_aspect_ratio_policy`, under which every axis is scaled by the same factor.
void keep_aspect(const Call& call, std::vector<AxisScaling>& scalings) {
  const std::string_view policy =
      call.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (policy == "stretch" || scalings.empty()) return;
  Value scale = scalings[0].scale;
  for (const AxisScaling& scaling : scalings)
    scale = policy == "not_larger" ? minimum(scale, scaling.scale) : maximum(scale, scaling.scale);
  for (AxisScaling& scaling : scalings) {
    scaling.scale = scale;
    scaling.is_unchanged = size_from(call, equal(scale, 1));
    scaling.to = size_from(call, rounded_down(cast(scale * scaling.real(scaling.from), f64) + 0.5));
  }
}

/// The scaling of each of `axes` of `x` that may change.
std::vector<AxisScaling> scalings_of(const Call& call, const Value& x,
                                     const std::vector<int>& axes) {
  const Sizes sizes = sizes_from(call, 3);
  const Index count = std::ssize(axes);
  Value scales;
  if (const Attribute* listed = call.find("scales")) {
    scales = call.constant(tensor(listed->reals, {std::ssize(listed->reals)}));
  } else if (call.opset < 7) {
    scales =
        call.constant(tensor({1., 1., call.real("height_scale", 1), call.real("width_scale", 1)}));
  } else if (sizes.empty()) {
    scales = call[call.opset < 11 ? 1 : 2];
  }
  require(dims_agree(scales ? scales.shape().size() : std::ssize(sizes), count),
          "it needs a scale or a size for each axis");
  if (scales && !scales.shape().is_known()) scales = reshape(scales, {count});
  std::vector<AxisScaling> scalings(count);
  for (Index i = 0; i < count; ++i) {
    scalings[i].axis = axes[i];
    scalings[i].from = size_along(x, axes[i]);
    scales ? scale_by(call, scalings[i], real_at(call, scales, i))
           : resize_to(call, scalings[i], sizes[i]);
  }
  if (!scales) keep_aspect(call, scalings);
  for (Index i = 0; i < count && coordinate_mode(call) == "tf_crop_and_resize"; ++i) {
    require(call.has(1) && list_length(call, 1) == 2 * count,
            "its region needs two numbers for each axis");
    AxisScaling& scaling = scalings[i];
    scaling.begin = real_at(call, call[1], i);
    scaling.end = real_at(call, call[1], count + i);
    scaling.is_unchanged = scaling.is_unchanged *
                           size_from(call, minimum(equal(scaling.begin, 0), equal(scaling.end, 1)));
  }
  std::erase_if(scalings, [](const AxisScaling& one) { return one.is_unchanged == 1; });
  return scalings;
}

/// `x`, checked that the axis can be scaled in that way.
Value require_scalable(const Value& x, const AxisScaling& scaling) {
  return require_that(x,
                      is_at_most(0, scaling.to) * is_at_most(is_less(0, scaling.to), scaling.from),
                      "a size is negative, or its axis is empty");
}

/// Calls `interpolate` on integers as floating point, and rounds its result to the nearest.
template <class Interpolate>
Value through_reals(const Value& x, const std::vector<AxisScaling>& scalings,
                    Interpolate interpolate) {
  const auto rounded = [&](const Value& whole) {
    const Value y = interpolate(cast(whole, x.dtype() == u8 ? f32 : f64));
    return cast(apply_unary(Unary::round, y), x.dtype());
  };
  if (x.dtype() != i64) return rounded(x);
  // To keep large integers exact, only their distances from an offset are interpolated. The offset
  // is even, so that it does not change how ties are rounded.
  std::vector<int> axes;
  axes.reserve(scalings.size());
  for (const AxisScaling& scaling : scalings) axes.push_back(scaling.axis);
  const Value some = never_empty(x, axes, 0);
  const Value offset =
      maximum(min(some, axes, {true}), minimum(max(some, axes, {true}), 0)) / 2 * 2;
  return rounded(x - offset) + offset;
}

Results resized(const Call& call) {
  const Permuted permuted(call[0]);
  const int rank = permuted.base.rank();
  const std::string_view method = call.choice("mode", {"nearest", "linear", "bilinear", "cubic"});
  const std::vector<int> axes = call.find("axes") != nullptr
                                    ? checked_axes(call.integers("axes"), rank)
                                    : axes_between(0, rank);
  const std::vector<AxisScaling> scalings =
      scalings_of(call, permuted.base, permuted.axes_of(axes));
  if (scalings.empty()) return {call[0]};
  Value x = permuted.base;
  for (const AxisScaling& scaling : scalings) x = require_scalable(x, scaling);
  const auto resize = [&](Value y) {
    for (const AxisScaling& scaling : scalings) {
      y = method == "nearest" ? nearest_along(call, y, scaling)
                              : interpolated_along(call, y, scaling, method == "cubic");
    }
    return y;
  };
  Value y = method == "nearest" || is_floating(x.dtype()) ? resize(x)
                                                          : through_reals(x, scalings, resize);
  const std::string_view mode = coordinate_mode(call);
  if (mode != "tf_crop_and_resize") return {permuted.restore(y)};
  for (const AxisScaling& scaling : scalings) {
    const Value at = scaling.sources(mode);
    const Value last = cast((scaling.from - 1).value(at), f64);
    y = where(along_axis(minimum(greater_equal(at, 0), less_equal(at, last)), scaling.axis, rank),
              y, filled(y, y.dtype(), {}, call.real("extrapolation_value", 0)));
  }
  return {permuted.restore(y)};
}

}  // namespace

void add_resizing(Converters& all) {
  all["Resize"] = {resized,
                   "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside "
                   "extrapolation_value keep_aspect_ratio_policy mode nearest_mode",
                   1};
  all["Upsample"] = {resized, "height_scale mode scales width_scale", 1};
}

}  // namespace troupe::detail::onnx
