#include <cmath>

#include "engine/ops/internal.hpp"
#include "io/onnx/layout.hpp"

// Each axis is resized in turn, by gathering from tables of positions and weights.

namespace troupe::detail::onnx {
namespace {

/// The resizing of one axis.
struct AxisScaling {
  Index from;
  Index to;
  float scale = 1;
  float begin = 0;  // The region of interest, as fractions of the axis.
  float end = 1;

  /// The input coordinate of an output position. It is computed in f32, as in other runtimes, so
  /// that a tie between two nearest pixels is broken the same way.
  float source(std::string_view mode, Index position) const {
    const auto at = static_cast<float>(position);
    const auto last = static_cast<float>(from - 1);
    const auto steps = static_cast<float>(to - 1);
    if (mode == "asymmetric") return at / scale;
    if (mode == "align_corners") return to == 1 ? 0 : at * last / steps;
    if (mode == "tf_half_pixel_for_nn") return (at + 0.5F) / scale;
    if (mode == "pytorch_half_pixel" && to == 1) return 0;
    if (mode == "tf_crop_and_resize")
      return to == 1 ? (begin + end) * last / 2
                     : (begin * last) + (at * (end - begin) * last / steps);
    const auto length = static_cast<float>(from);
    const float shift =
        mode == "half_pixel_symmetric" ? length / 2 * (1 - ((steps + 1) / (scale * length))) : 0;
    return shift + ((at + 0.5F) / scale) - 0.5F;
  }
};

std::string_view coordinate_mode(const Call& call) {
  if (call.opset < 11) return "asymmetric";
  return call.choice("coordinate_transformation_mode",
                     {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                      "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"});
}

Index whole_part(double at) {
  return static_cast<Index>(std::floor(std::fmin(std::fmax(at, -0x1p40), 0x1p40)));
}

Value nearest_along(const Call& call, const Value& x, int axis, const AxisScaling& scaling) {
  std::string_view rule =
      call.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  if (call.opset < 11) rule = scaling.scale < 1 ? "ceil" : "floor";
  const std::string_view mode = coordinate_mode(call);
  const bool rounds = rule.starts_with("round");
  const bool goes_up = rule == "ceil" || rule == "round_prefer_floor";
  const auto source = [&](Index i) {
    const double at = scaling.source(mode, i);
    const double half = rounds ? 0.5 : 0;
    return std::clamp<Index>(goes_up ? -whole_part(half - at) : whole_part(at + half), 0,
                             scaling.from - 1);
  };
  return gather(x, call.table({scaling.to}, source), axis);
}

double cubic_weight(double distance, double a) {
  if (distance <= 1) return ((((a + 2) * distance) - (a + 3)) * distance * distance) + 1;
  return distance < 2 ? a * (((((distance - 5) * distance) + 8) * distance) - 4) : 0;
}

Value interpolated_along(const Call& call, const Value& x, int axis, const AxisScaling& scaling,
                         bool is_cubic) {
  const std::string_view mode = coordinate_mode(call);
  const double squeezing = call.integer("antialias", 0) != 0 ? std::min(1.F, scaling.scale) : 1;
  const Index reach = -whole_part((is_cubic ? -2 : -1) / squeezing);
  require(reach > 0 && reach < 1 << 16, "it shrinks its input too far");
  call.budget.spend_ops(36 * reach);
  const bool excludes_outside = call.integer("exclude_outside", 0) != 0;
  const double a = call.real("cubic_coeff_a", -0.75);
  Value total;
  Value weight_sum;
  for (Index tap = 1 - reach; tap <= reach; ++tap) {
    const auto source = [&](Index i) { return whole_part(scaling.source(mode, i)) + tap; };
    const auto inside = [&](Index i) { return std::clamp<Index>(source(i), 0, scaling.from - 1); };
    const auto weight = [&](Index i) {
      const double distance =
          std::abs(static_cast<double>(source(i)) - scaling.source(mode, i)) * squeezing;
      if (excludes_outside && source(i) != inside(i)) return 0.;
      return is_cubic ? cubic_weight(distance, a) : std::max(0., 1 - distance);
    };
    // A pixel of no weight is not read, since 0 times an infinity would be NaN.
    const auto read = [&](Index i) {
      const Index nearest = whole_part(scaling.source(mode, i) + 0.5);
      return weight(i) != 0 ? inside(i) : std::clamp<Index>(nearest, 0, scaling.from - 1);
    };
    const Value weights = call.table({scaling.to}, weight);
    const Value part = gather(x, call.table({scaling.to}, read), axis) *
                       along_axis(cast(weights, x.dtype()), axis, x.rank());
    total = total ? total + part : part;
    weight_sum = weight_sum ? weight_sum + weights : weights;
  }
  if (squeezing == 1 && !excludes_outside) return total;
  return total / along_axis(cast(weight_sum, x.dtype()), axis, x.rank());
}

/// Applies `keep_aspect_ratio_policy`, under which every axis is scaled by the same factor.
void keep_aspect(const Call& call, std::vector<AxisScaling>& scalings) {
  const std::string_view policy =
      call.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (policy == "stretch" || scalings.empty()) return;
  const auto [least, most] = std::ranges::minmax(scalings, {}, &AxisScaling::scale);
  const float scale = policy == "not_larger" ? least.scale : most.scale;
  for (AxisScaling& scaling : scalings) {
    scaling.scale = scale;
    scaling.to = whole_part((scale * static_cast<float>(scaling.from)) + 0.5);
  }
}

std::vector<AxisScaling> scalings_of(const Call& call, const std::vector<int>& axes) {
  const Attribute* listed = call.find("scales");
  const std::vector<double> scales =
      listed != nullptr ? listed->reals : call.reals(call.opset < 11 ? 1 : 2);
  const Dims sizes = call.integers(3);
  require((sizes.empty() ? scales.size() : sizes.size()) == axes.size(),
          "it needs a scale or a size for each axis");
  const bool crops = coordinate_mode(call) == "tf_crop_and_resize";
  const std::vector<double> region = crops ? call.reals(1) : std::vector<double>();
  require(!crops || region.size() == 2 * axes.size(), "its region needs two numbers for each axis");
  std::vector<AxisScaling> scalings;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    AxisScaling scaling{call[0].shape()[axes[i]], 0};
    const auto length = static_cast<float>(scaling.from);
    scaling.scale =
        sizes.empty() ? static_cast<float>(scales[i]) : static_cast<float>(sizes[i]) / length;
    scaling.to = sizes.empty() ? whole_part(scaling.scale * length) : sizes[i];
    require(scaling.to == scaling.from || (scaling.to >= 0 && scaling.from > 0),
            "a size is negative, or its axis is empty");
    // This case is refused because it is ambiguous. The standard's tests divide by the unrounded
    // output length, and ONNX Runtime by the rounded one.
    if (coordinate_mode(call) == "align_corners" && sizes.empty() &&
        std::min(scaling.from, scaling.to) > 1 &&
        scaling.scale * length != static_cast<float>(scaling.to)) {
      fail(Errc::unsupported,
           "align_corners is ambiguous where a scale gives no whole length. Export it with sizes");
    }
    if (crops) {
      scaling.begin = static_cast<float>(region[i]);
      scaling.end = static_cast<float>(region[axes.size() + i]);
    }
    scalings.push_back(scaling);
  }
  if (!sizes.empty()) keep_aspect(call, scalings);
  return scalings;
}

/// Calls `interpolate` on integers as floating point, and rounds its result to the nearest.
template <class Interpolate>
Value through_reals(const Value& x, const std::vector<int>& axes, Interpolate interpolate) {
  const auto rounded = [&](const Value& whole) {
    const Value y = interpolate(cast(whole, x.dtype() == u8 ? f32 : f64));
    return cast(apply_unary(kernels::Unary::round, y), x.dtype());
  };
  if (x.dtype() != i64 || x.shape().size() == 0) return rounded(x);
  // To keep large integers exact, only their distances from an offset are interpolated. The offset
  // is even, so that it does not change how ties are rounded.
  const Value offset = maximum(min(x, axes, {true}), minimum(max(x, axes, {true}), 0)) / 2 * 2;
  return rounded(x - offset) + offset;
}

Results resized(const Call& call) {
  const Permuted permuted(call[0]);
  const int rank = permuted.base.rank();
  const std::string_view method = call.choice("mode", {"nearest", "linear", "cubic"});
  const std::vector<int> axes = call.find("axes") != nullptr
                                    ? checked_axes(call.integers("axes"), rank)
                                    : axes_between(0, rank);
  const std::vector<AxisScaling> scalings = scalings_of(call, axes);
  const std::string_view mode = coordinate_mode(call);
  std::vector<int> changed;  // Axes of `permuted.base`, which also index `scaling_of`.
  std::map<int, AxisScaling> scaling_of;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const AxisScaling& scaling = scalings[i];
    if (scaling.from == 0 || (scaling.scale == 1 && scaling.begin == 0 && scaling.end == 1))
      continue;
    scaling_of.emplace(changed.emplace_back(permuted.order[axes[i]]), scaling);
  }
  if (changed.empty()) return {call[0]};
  const auto resize = [&](Value y) {
    for (const int axis : changed) {
      y = method == "nearest"
              ? nearest_along(call, y, axis, scaling_of.at(axis))
              : interpolated_along(call, y, axis, scaling_of.at(axis), method == "cubic");
    }
    return y;
  };
  Value y = method == "nearest" || is_floating(permuted.base.dtype())
                ? resize(permuted.base)
                : through_reals(permuted.base, changed, resize);
  if (mode != "tf_crop_and_resize") return {permuted.restore(y)};
  for (const int axis : changed) {
    const AxisScaling& scaling = scaling_of.at(axis);
    const Value is_inside = call.table({scaling.to}, [&](Index at) {
      return scaling.source(mode, at) >= 0 &&
             scaling.source(mode, at) <= static_cast<float>(scaling.from - 1);
    });
    y = where(along_axis(is_inside, axis, rank), y,
              call.full({y.dtype(), {}}, call.real("extrapolation_value", 0)));
  }
  return {permuted.restore(y)};
}

}  // namespace

void add_resizing(Converters& all) {
  all["Resize"] = {resized,
                   "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside "
                   "extrapolation_value keep_aspect_ratio_policy mode nearest_mode",
                   1};
  all["Upsample"] = {resized, "mode scales", 1};
}

}  // namespace troupe::detail::onnx
