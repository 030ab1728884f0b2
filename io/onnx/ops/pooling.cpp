#include "io/onnx/layout.hpp"
#include "io/onnx/ops/window.hpp"

// Pooling over one, two or three axes. Inside this file, images are channels-last.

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

/// Pools one axis after another with slices, for the windows that the pooling kernels do not take.
Value pool_by_axes(const Call& call, Value x, const Slides& slides, const PoolOptions& options,
                   bool averages) {
  for (int axis = 1; axis <= std::ssize(slides); ++axis) {
    const PaddedSlide& slide = slides[axis - 1];
    const Size count = slide.output(options.ceil_mode);
    Sizes before(x.rank());
    Sizes after(x.rank());
    before[axis] = slide.before;
    after[axis] = slide.after + slide.stride;
    const Value wide = pad_by(x, before, after, neutral_of(averages));
    call.budget.spend_ops(5 * slide.size);
    x = slice_by(wide, {slide.under(axis, 0, count)});
    for (Index tap = 1; tap < slide.size; ++tap) {
      const Value next = slice_by(wide, {slide.under(axis, tap, count)});
      x = averages ? x + next : maximum(x, next);
    }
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

Results pooled(const Call& call) {
  const Slides slides = slides_of(call, call[0], kernel_shape_of(call));
  const Value x = move_axis(call[0], 1, -1);
  const bool averages = call.node.op == "AveragePool";
  const PaddedSlide height = slides.size() > 1 ? slides[0] : PaddedSlide();
  const PaddedSlide& width = slides.back();
  const PoolOptions options{{height.size, width.size},
                            Size2d{height.stride, width.stride},
                            {height.even_padding(), width.even_padding()},
                            call.integer("ceil_mode", 0) != 0 && padding_rule(call) == "NOTSET",
                            call.integer("count_include_pad", 0) != 0};
  // Under `ceil_mode`, uneven padding would pass for pixels in which another window may start.
  const auto suits_kernel = [&](const PaddedSlide& slide) {
    return slide.dilation == 1 && slide.even_padding() <= slide.size / 2 &&
           (!options.ceil_mode || slide.before == slide.after);
  };
  if (slides.size() > 2 || !is_floating(x.dtype()) || !std::ranges::all_of(slides, suits_kernel))
    return {move_axis(pool_by_axes(call, x, slides, options, averages), -1, 1)};
  const bool is_line = slides.size() == 1;
  const Value y = pool_by_kernel(is_line ? unsqueeze(x, 1) : x, {height, width}, options, averages);
  return {move_axis(is_line ? squeeze(y, 1) : y, -1, 1)};
}

}  // namespace

void add_pooling(Converters& all) {
  all["AveragePool"] = {pooled,
                        "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides"};
  all["MaxPool"] = {pooled, "auto_pad ceil_mode dilations kernel_shape pads storage_order strides"};
}

}  // namespace troupe::detail::onnx
