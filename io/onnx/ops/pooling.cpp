#include "engine/ops/internal.hpp"
#include "engine/ops/view.hpp"
#include "io/onnx/layout.hpp"
#include "io/onnx/ops/window.hpp"

// Pooling over any number of axes, and the ops that spread windows out again. Inside this file,
// images are channels-last.

namespace troupe::detail::onnx {
namespace {

/// What padding adds to a pooling: nothing to a sum, and nothing to a maximum.
double neutral_of(bool averages) { return averages ? 0 : -std::numeric_limits<double>::infinity(); }

/// The divisor of the average in each of `count` windows.
Value taps_counted(const PaddedSlide& slide, const Size& count, bool counts_padding,
                   const Value& x) {
  const Value starts = positions_below(count, x) * slide.stride;
  const auto taps_below = [&](const Size& limit) {
    const Value distance = maximum(limit.value(x) - starts, 0);
    return minimum((distance + (slide.dilation - 1)) / slide.dilation, slide.size);
  };
  const Size end = slide.before + slide.input + (counts_padding ? slide.after : 0);
  return cast(maximum(taps_below(end) - taps_below(counts_padding ? 0 : slide.before), 1),
              x.dtype());
}

/// What each tap reads in each of `count` windows along `axis`, with `outside` for the padding.
Values under_each_tap(const Call& call, const Value& x, int axis, const PaddedSlide& slide,
                      const Size& count, Scalar outside) {
  Sizes before(x.rank());
  Sizes after(x.rank());
  before[axis] = slide.before;
  after[axis] = slide.after + slide.stride;
  const Value wide = pad_by(x, before, after, outside);
  call.budget.spend_ops(10 * slide.size);
  Values taps;
  for (Index tap = 0; tap < slide.size; ++tap)
    taps.push_back(slice_by(wide, {slide.under(axis, tap, count)}));
  return taps;
}

/// The sum, or else the maximum, of each of `count` windows along `axis`.
Value reduce_windows(const Call& call, const Value& x, int axis, const PaddedSlide& slide,
                     const Size& count, bool sums) {
  Value total;
  for (const Value& next : under_each_tap(call, x, axis, slide, count, neutral_of(sums))) {
    if (!total) {
      total = next;
    } else {
      total = sums ? total + next : maximum(total, next);
    }
  }
  return total;
}

/// Pools one axis after another with slices, for the windows that the pooling kernels do not take.
Value pool_by_axes(const Call& call, Value x, const Slides& slides, const PoolOptions& options,
                   bool averages) {
  for (int axis = 1; axis <= std::ssize(slides); ++axis) {
    const PaddedSlide& slide = slides[axis - 1];
    const Size count = slide.output(options.ceil_mode);
    x = reduce_windows(call, x, axis, slide, count, averages);
    if (averages)
      x = x / along_axis(taps_counted(slide, count, options.count_padding, x), axis, x.rank());
  }
  return x;
}

/// Pools two axes with a pooling kernel. The kernel pads both sides alike, and needs the first
/// window to fit, which under `ceil_mode` it need not. So any other padding is done here, and an
/// average is then corrected for it.
Value pool_by_kernel(Value x, const Slides& slides, const PoolOptions& options, bool averages) {
  Slides inner = slides;
  Sizes before(x.rank());
  Sizes after(x.rank());
  for (int axis = 1; axis <= 2; ++axis) {
    PaddedSlide& slide = inner[axis - 1];
    const Index even = slide.even_padding();
    const Size missing = options.ceil_mode
                             ? greater_of(0, slide.size - slide.input - slide.before - slide.after)
                             : 0;
    x = require_that(x, is_less(missing, slide.stride), does_not_fit);
    before[axis] = slide.before - even;
    after[axis] = slide.after - even + missing;
    slide.input = slide.input + before[axis] + after[axis];
    slide.before = slide.after = even;
  }
  x = pad_by(x, before, after, neutral_of(averages));
  if (!averages) return max_pool2d(x, options);
  Value y = avg_pool2d(x, options);
  for (int axis = 1; axis <= 2; ++axis) {
    if (before[axis] == 0 && after[axis] == 0) continue;
    const auto divisors = [&](const Slides& of) {
      return taps_counted(of[axis - 1], size_along(y, axis), options.count_padding, y);
    };
    y = y * along_axis(divisors(inner) / divisors(slides), axis, y.rank());
  }
  return y;
}

bool rounds_up(const Call& call) {
  return call.integer("ceil_mode", 0) != 0 && padding_rule(call) == "NOTSET";
}

Results pooled(const Call& call) {
  const Slides slides = slides_of(call, call[0], kernel_shape_of(call));
  const Value x = move_axis(call[0], 1, -1);
  const bool averages = call.node.op == "AveragePool";
  const PaddedSlide height = slides.size() > 1 ? slides[0] : PaddedSlide();
  const PaddedSlide& width = slides.back();
  const PoolOptions options{{height.size, width.size},
                            Size2d{height.stride, width.stride},
                            {height.even_padding(), width.even_padding()},
                            rounds_up(call),
                            call.integer("count_include_pad", 0) != 0};
  // Under `ceil_mode`, uneven padding would pass for pixels in which another window may start.
  const auto suits_kernel = [&](const PaddedSlide& slide) {
    return slide.dilation == 1 && slide.even_padding() <= slide.size / 2 &&
           (!options.ceil_mode || slide.before == slide.after);
  };
  if (slides.size() > 2 || (averages ? !is_floating(x.dtype()) : x.dtype() == boolean) ||
      !std::ranges::all_of(slides, suits_kernel))
    return {move_axis(pool_by_axes(call, x, slides, options, averages), -1, 1)};
  const bool is_line = slides.size() == 1;
  const Value y = pool_by_kernel(is_line ? unsqueeze(x, 1) : x, {height, width}, options, averages);
  return {move_axis(is_line ? squeeze(y, 1) : y, -1, 1)};
}

/// Where each window's first maximum is, among all elements of the channels-first input. NaN counts
/// as greater than any number.
Value places_of_maxima(const Call& call) {
  const Slides slides = slides_of(call, call[0], kernel_shape_of(call));
  const Sizes lengths = sizes_of(call[0]);
  const std::span spatial = std::span(lengths).subspan(2);
  const auto axes = static_cast<int>(slides.size());
  const bool is_column_major = call.integer("storage_order", 0) != 0;
  Value x = move_axis(call[0], 1, -1);
  Value places;
  for (int i = 0; i < axes; ++i) {
    const Size step = product_of(is_column_major ? spatial.first(i) : spatial.subspan(i + 1));
    const Value own = along_axis(positions_below(spatial[i], x) * step.value(x), i + 1, x.rank());
    places = places ? places + own : own;
  }
  places = unsqueeze(places, 0);
  // The last axis goes first, so that of equal maxima the one in the earliest row is kept.
  for (int axis = axes; axis >= 1; --axis) {
    const PaddedSlide& slide = slides[axis - 1];
    const Size count = slide.output(rounds_up(call));
    const Values values = under_each_tap(call, x, axis, slide, count, neutral_of(false));
    const Values sources = under_each_tap(call, places, axis, slide, count, -1);
    x = values[0];
    places = sources[0];
    for (std::size_t tap = 1; tap < values.size(); ++tap) {
      const Value is_greater = greater(equal(x, x), less_equal(values[tap], x));
      places = where(maximum(is_greater, less(places, 0)), sources[tap], places);
      x = maximum(x, values[tap]);
    }
  }
  const Value planes =
      along_axis(positions_below(lengths[0], x) * lengths[1].value(x), 0, x.rank()) +
      positions_below(lengths[1], x);
  return move_axis(where(less(places, 0), -1, places + planes * product_of(spatial).value(x)), -1,
                   1);
}

Results max_pooled(const Call& call) {
  Results results = pooled(call);
  if (call.node.outputs.size() > 1 && !call.node.outputs[1].empty())
    results.emplace_back(places_of_maxima(call));
  return results;
}

/// LpPool and GlobalLpPool.
Results norm_pooled(const Call& call) {
  const double p = call.opset < 2 ? call.real("p", 2) : static_cast<double>(call.integer("p", 2));
  require(p > 0 && call[0].rank() >= 2, "it takes images, and p must be positive");
  const Value given = move_axis(call[0], 1, -1);
  Value x = p == 2 ? square(given) : pow(abs(given), p);
  if (call.node.op == "GlobalLpPool") {
    x = sum(x, axes_between(1, x.rank() - 1), {true});
  } else {
    for (int axis = 1; const PaddedSlide& slide : slides_of(call, call[0], kernel_shape_of(call)))
      x = reduce_windows(call, x, axis++, slide, slide.output(rounds_up(call)), true);
  }
  return {move_axis(p == 2 ? sqrt(x) : pow(x, 1 / p), -1, 1)};
}

Results max_unpooled(const Call& call) {
  const Value x = call[0];
  const Slides slides = slides_of(call, x, kernel_shape_of(call));
  Sizes lengths = sizes_of(x);
  for (std::size_t i = 2; const PaddedSlide& slide : slides)
    lengths[i++] = ((slide.input - 1) * slide.stride) + slide.size - slide.before - slide.after;
  if (call.has(2)) lengths = sizes_from(call, 2);
  require(std::ssize(lengths) == x.rank(), "its output_shape must have the rank of its input");
  const Value zeros = filled(x, x.dtype(), lengths, 0);
  const Value places = require_same_shape("indices", call[1], x);
  return {reshape_like(scatter(reshape(zeros, {any_dim}), places, x, {.allow_negative = false}),
                       zeros)};
}

// Each element is added at its place in the padded image, which is then cropped.
Results columns_to_image(const Call& call) {
  const Value x = call[0];
  const Sizes image = sizes_from(call, 1);
  const Sizes block = sizes_from(call, 2);
  const auto axes = static_cast<int>(image.size());
  require(x.rank() == 3 && axes > 0 && axes <= Shape::max_rank - 2 && block.size() == image.size(),
          "it takes 3 axes, and an image and a block of the same number of axes");
  const Dims strides = per_axis(call, "strides", axes, 1);
  const Dims dilations = per_axis(call, "dilations", axes, 1);
  const Dims pads = per_axis(call, "pads", 2 * image.size(), 0);
  const Size taps = product_of(block);
  Sizes padded{size_along(x, 0), size_along(x, 1) / greater_of(1, taps)};
  std::vector<SizedSlice> inside;
  Value tap_places = call.constant(Dims{0});
  Value block_places = tap_places;
  for (int i = 0; i < axes; ++i) {
    const Size length = padded.emplace_back(image[i] + pads[i] + pads[axes + i]);
    const Size room = length - ((block[i] - 1) * dilations[i]) - 1;
    const Size fits = is_at_most(0, room) * is_less(0, block[i]) * is_at_most(0, image[i]);
    const auto extend = [&](Value& places, const Size& count, Index step) {
      places = reshape(unsqueeze(places * length.value(x), 1) +
                           positions_below(require_that(count, fits, does_not_fit), x) * step,
                       {any_dim});
    };
    extend(tap_places, block[i], dilations[i]);
    extend(block_places, (room / strides[i]) + 1, strides[i]);
    inside.push_back({2 + i, pads[i], image[i] + pads[i]});
  }
  const Value columns = reshape_to(x, {padded[0], padded[1], taps, size_along(x, 2)});
  const Value zeros =
      filled(x, x.dtype(), {padded[0], padded[1], product_of(std::span(padded).subspan(2))}, 0);
  const Value sums = scatter(
      zeros, unsqueeze(tap_places, 1) + block_places, columns,
      {.axis = 2, .merge = x.dtype() == boolean ? kernels::Binary::maximum : kernels::Binary::add});
  return {slice_by(reshape_to(sums, padded), inside)};
}

}  // namespace

void add_pooling(Converters& all) {
  all["AveragePool"] = {pooled,
                        "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides"};
  all["Col2Im"] = {columns_to_image, "dilations pads strides"};
  all["GlobalLpPool"] = {norm_pooled, "p"};
  all["LpPool"] = {norm_pooled, "auto_pad ceil_mode dilations kernel_shape p pads strides"};
  all["MaxUnpool"] = {max_unpooled, "kernel_shape pads strides"};
  all["MaxPool"] = {max_pooled,
                    "auto_pad ceil_mode dilations kernel_shape pads storage_order strides"};
}

}  // namespace troupe::detail::onnx
