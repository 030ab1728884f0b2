#include "engine/ops/sampling.hpp"

#include "engine/ops/half.hpp"
#include "engine/ops/view.hpp"
#include "io/onnx/layout.hpp"
#include "io/onnx/ops/window.hpp"

// Ops that read images at places that a run computes.

namespace troupe::detail::onnx {
namespace {

using kernels::GridSampling;
using kernels::RegionPooling;

Results grid_sampled(const Call& call) {
  const Value x = call[0];
  require(x.rank() > 2 && call[1].rank() == x.rank(), "its grid must have the rank of its images");
  // Opset 16 has the names with "bi".
  const std::string_view mode =
      call.choice("mode", {"linear", "nearest", "cubic", "bilinear", "bicubic"});
  const std::string_view outside = call.choice("padding_mode", {"zeros", "border", "reflection"});
  GridSampling sampling;
  if (mode == "nearest") sampling.interpolation = GridSampling::Interpolation::nearest;
  if (mode.ends_with("cubic")) sampling.interpolation = GridSampling::Interpolation::cubic;
  if (outside == "border") sampling.outside = GridSampling::Outside::border;
  if (outside == "reflection") sampling.outside = GridSampling::Outside::reflection;
  if (call.integer("align_corners", 0) != 0)
    sampling.coordinates = GridSampling::Coordinates::centres;
  DType common = x.dtype();
  if (call[1].dtype() != common) common = is_half(common) && call[1].dtype() != f64 ? f32 : f64;
  const Value y = sample_grid(cast(move_axis(x, 1, -1), common), cast(call[1], common), sampling);
  return {move_axis(cast(y, x.dtype()), -1, 1)};
}

/// `vector` along one of the spatial axes of `[images, spatial..., coordinates]`.
Value along_spatial_axis(const Value& vector, int axis, int axes) {
  return along_axis(vector, 1 + axis, axes + 2);
}

Results affine_grid(const Call& call) {
  const Sizes sizes = sizes_from(call, 1);
  require(sizes.size() == 4 || sizes.size() == 5, "its size must be that of images of 2 or 3 axes");
  const int axes = static_cast<int>(sizes.size()) - 2;
  const Value theta =
      require_same_shape("theta", call[0], filled(call[0], f32, {sizes[0], axes, axes + 1}, 0));
  const auto column = [&](int number) {
    Sizes lengths(axes + 2, 1);
    lengths.front() = sizes[0];
    lengths.back() = axes;
    return reshape_to(slice(theta, {{2, number, number + 1}}), lengths);
  };
  const bool aligns_corners = call.integer("align_corners", 0) != 0;
  Value grid = column(axes);
  for (int axis = 0; axis < axes; ++axis) {
    const Size length =
        require_that(sizes[2 + axis], is_at_most(0, sizes[2 + axis]), "a length is negative");
    const Value twice = cast(2 * positions_below(length, theta) + (aligns_corners ? 0 : 1), f64);
    const Value at =
        twice / cast(greater_of(1, aligns_corners ? length - 1 : length).value(theta), f64) - 1;
    grid = grid + along_spatial_axis(cast_unrounded(at, theta.dtype()), axis, axes) *
                      column(axes - 1 - axis);
  }
  return {grid};
}

Results regions_aligned(const Call& call) {
  const bool is_half_pixel =
      call.opset >= 16 && call.choice("coordinate_transformation_mode",
                                      {"half_pixel", "output_half_pixel"}) == "half_pixel";
  const RegionPooling pooling{.method = call.choice("mode", {"avg", "max"}) == "avg"
                                            ? RegionPooling::Method::average
                                            : RegionPooling::Method::largest_term,
                              .height = call.integer("output_height", 1),
                              .width = call.integer("output_width", 1),
                              .scale = call.real("spatial_scale", 1),
                              .samples = std::max<Index>(0, call.integer("sampling_ratio", 0)),
                              .is_half_pixel = is_half_pixel};
  return {move_axis(pool_regions(move_axis(call[0], 1, -1), call[1], cast(call[2], i64), pooling),
                    -1, 1)};
}

Results regions_max_pooled(const Call& call) {
  const Dims bins = per_axis(call, "pooled_shape", 2, 1);
  require(call[1].rank() == 2, "its regions must be a matrix");
  const RegionPooling pooling{RegionPooling::Method::largest_pixel, bins[0], bins[1],
                              call.real("spatial_scale", 1)};
  const Value owners = cast(squeeze(slice(call[1], {{1, 0, 1}}), 1), i64);
  return {move_axis(
      pool_regions(move_axis(call[0], 1, -1), slice(call[1], {{1, 1}}), owners, pooling), -1, 1)};
}

/// Where each tap of each window lies before any offset, as `[windows..., taps, axes]`.
Value regular_taps(const Call& call, const Slides& slides, Index taps) {
  const auto axes = static_cast<int>(slides.size());
  Value places = call.table({taps, axes}, [&](Index at) {
    Index tap = at / axes;
    for (Index later = axes - 1; later > at % axes; --later) tap /= slides[later].size;
    return tap % slides[at % axes].size * slides[at % axes].dilation;
  });
  for (int axis = 0; axis < axes; ++axis) {
    const PaddedSlide& slide = slides[axis];
    const Value starts =
        positions_below(slide.output(), places) * slide.stride - slide.before.value(places);
    places = places +
             along_axis(starts, axis, axes + 2) * one_hot(call.constant(scalar(axis)), axes, i64);
  }
  return places;
}

// The pixels under each tap are sampled into a matrix, which is then multiplied by the filter.
Results deformable_convolution(const Call& call) {
  const Value x = call[0];
  const Value filter = call[1];
  require(filter.rank() > 2, "its filter has too few axes");
  const Dims window = call.find("kernel_shape") != nullptr
                          ? kernel_shape_of(call)
                          : dims_of(sub_shape(filter.shape(), 2, filter.rank()));
  const Slides slides = slides_of(call, x, window);
  const Index taps = Shape(window).size();
  const Index axes = std::ssize(slides);
  const Index groups = call.integer("group", 1);
  const Index parts = call.integer("offset_group", 1);
  require(groups > 0 && parts > 0, "its groups must divide the channels");
  const Size images = size_along(x, 0);
  const Size channels = size_along(x, 1);
  const Size filters = size_along(filter, 0);
  Sizes windows;
  for (const PaddedSlide& slide : slides) windows.push_back(slide.output());
  const Size points = product_of(windows);
  // An operand of `[images, parts * taps * count, windows...]` as `[images * parts, points, taps,
  // count]`.
  const auto by_tap = [&](std::string_view name, const Value& given, Index count) {
    Sizes wanted{images, Size(parts) * taps * count};
    wanted.insert(wanted.end(), windows.begin(), windows.end());
    const Value checked = require_same_shape(name, given, filled(x, f32, wanted, 0));
    return move_axis(reshape_to(checked, {images * parts, taps, count, points}), 3, 1);
  };

  const DType precise = x.dtype() == f64 ? f64 : f32;
  const Value places =
      cast(reshape_to(regular_taps(call, slides, taps), {points, taps, axes}), precise) +
      cast(by_tap("offset", call[2], axes), precise);
  Sizes split = sizes_of(x);
  split[0] = images * parts;
  split[1] = channels / parts;
  Value sampled = sample_grid(cast(move_axis(reshape_to(x, split), 1, -1), precise),
                              slice(places, {{3, -1, std::numeric_limits<Index>::min(), -1}}),
                              {.coordinates = GridSampling::Coordinates::pixels});
  if (call.has(4)) sampled = sampled * cast(by_tap("mask", call[4], 1), precise);

  const Value by_point = permute(
      reshape_to(sampled, {images, parts, points, taps, channels / parts}), {0, 2, 3, 1, 4});
  const Value by_group = permute(
      reshape_to(by_point, {images, points, taps, groups, channels / groups}), {0, 3, 1, 2, 4});
  const Size depth = channels / groups * taps;
  const Value weights = permute(
      reshape_to(cast(filter, precise), {groups, filters / groups, channels / groups, taps}),
      {0, 3, 2, 1});
  const Value product = matmul(reshape_to(by_group, {images, groups, points, depth}),
                               reshape_to(weights, {groups, depth, filters / groups}));
  Sizes lengths{images};
  lengths.insert(lengths.end(), windows.begin(), windows.end());
  lengths.push_back(filters);
  const Value y = reshape_to(move_axis(product, 1, 2), lengths);
  return {move_axis(cast(call.has(3) ? y + cast(call[3], precise) : y, x.dtype()), -1, 1)};
}

}  // namespace

void add_sampling(Converters& all) {
  all["AffineGrid"] = {affine_grid, "align_corners"};
  all["DeformConv"] = {deformable_convolution,
                       "dilations group kernel_shape offset_group pads strides"};
  all["GridSample"] = {grid_sampled, "align_corners mode padding_mode", 1};
  all["MaxRoiPool"] = {regions_max_pooled, "pooled_shape spatial_scale", 1};
  all["RoiAlign"] = {
      regions_aligned,
      "coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale",
      1};
}

}  // namespace troupe::detail::onnx
