#include "io/onnx/ops/convolution.hpp"

#include <numeric>

#include "io/onnx/layout.hpp"

// Convolution and pooling over one, two or three axes. Inside this file, images are channels-last.

namespace troupe::detail::onnx {
namespace {

constexpr std::string_view does_not_fit = "its window does not fit in its input";

/// How a window slides along one axis. Unlike `kernels::Slide`, it may have different padding
/// before and after.
struct PaddedSlide {
  Size input = 1;
  Index size = 1;  ///< It is `any_dim` if neither the filter nor `kernel_shape` gives it.
  Index stride = 1;
  Index dilation = 1;
  Size before = 0;
  Size after = 0;

  Index span() const {
    if (size == any_dim)
      fail(Errc::unsupported, "the window of its filter is open, so it needs a kernel_shape");
    return ((size - 1) * dilation) + 1;
  }

  Size output(bool rounds_up = false) const {
    const Size room = input + before + after - span() + (rounds_up ? stride - 1 : 0);
    const Size count = (require_that(room, is_at_most(0, room), does_not_fit) / stride) + 1;
    return rounds_up ? count - is_at_most(input + before, (count - 1) * stride) : count;
  }

  /// The input positions that tap number `tap` reads, in each of `count` windows.
  SizedSlice under(int axis, Index tap, const Size& count) const {
    return {axis, tap * dilation, ((count - 1) * stride) + ((tap * dilation) + 1), stride};
  }

  void share_padding(const Size& total, bool more_after) {
    before = more_after ? total / 2 : total - (total / 2);
    after = total - before;
  }

  /// How much padding both sides have in every run. Only `auto_pad` makes the padding depend on the
  /// input, and it adds at least `span - stride` in all.
  Index even_padding() const {
    return before.is_number() && after.is_number() ? std::min(before.number(), after.number())
                                                   : std::max<Index>(0, span() - stride) / 2;
  }
};

using Slides = std::vector<PaddedSlide>;

std::string_view padding_rule(const Call& call) {
  return call.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
}

/// The attribute `name`, which must be `count` numbers of at least `least`. If the node lacks it,
/// each number is `least`.
Dims per_axis(const Call& call, const char* name, std::size_t count, Index least) {
  Dims numbers = call.integers(name);
  if (numbers.empty()) numbers.assign(count, least);
  if (numbers.size() != count || std::ranges::min(numbers) < least ||
      std::ranges::max(numbers) > 1 << 20)
    fail(Errc::shape_mismatch, "its {} must be {} numbers from {} to 2^20", name, count, least);
  return numbers;
}

Slides slides_of(const Call& call, const Value& x, const Dims& window) {
  const std::size_t axes = window.size();
  if (axes > 3) fail(Errc::unsupported, "troupe slides windows over at most 3 axes");
  require(axes > 0 && x.rank() == std::ssize(window) + 2 && std::ranges::count(window, 0) == 0 &&
              std::ranges::max(window) <= 1 << 20,
          "its window does not match its input");
  const Dims strides = per_axis(call, "strides", axes, 1);
  const Dims dilations = per_axis(call, "dilations", axes, 1);
  const Dims pads = per_axis(call, "pads", 2 * axes, 0);
  const std::string_view rule = padding_rule(call);
  Slides slides;
  for (std::size_t i = 0; i < axes; ++i) {
    PaddedSlide& slide =
        slides.emplace_back(PaddedSlide{size_along(x, 2 + static_cast<int>(i)), window[i],
                                        strides[i], dilations[i], pads[i], pads[axes + i]});
    if (rule == "NOTSET") continue;
    const Size needed = rule == "VALID"
                            ? 0
                            : ((divide_up(slide.input, slide.stride) - 1) * slide.stride) +
                                  slide.span() - slide.input;
    slide.share_padding(greater_of(0, needed), rule == "SAME_UPPER");
  }
  return slides;
}

Dims kernel_shape_of(const Call& call) {
  return dims_of(checked_shape(call.integers("kernel_shape")));
}

Dims window_of(const Call& call, const Value& filter) {
  require(filter.rank() > 2, "its filter has too few axes");
  const Shape window = sub_shape(filter.shape(), 2, filter.rank());
  return window.is_known() || call.find("kernel_shape") == nullptr ? dims_of(window)
                                                                   : kernel_shape_of(call);
}

/// `filter` is `[window..., channels / groups, filters]`.
Value slide_filter(const Call& call, Value x, const Value& filter, Slides slides, Index groups) {
  if (slides.size() == 1)
    return squeeze(slide_filter(call, unsqueeze(x, 1), unsqueeze(filter, 0),
                                {PaddedSlide(), slides[0]}, groups),
                   1);
  // `conv2d` pads only the last two spatial axes, and by the same amount on both sides. Any other
  // padding is done here.
  Sizes before(x.rank());
  Sizes after(x.rank());
  for (std::size_t i = 0; i < slides.size(); ++i) {
    const Index even = i + 2 < slides.size() ? 0 : slides[i].even_padding();
    before[i + 1] = slides[i].before - even;
    after[i + 1] = slides[i].after - even;
  }
  x = pad_by(x, before, after);
  const PaddedSlide& height = slides[slides.size() - 2];
  const PaddedSlide& width = slides.back();
  const ConvOptions options{{height.stride, width.stride},
                            {height.even_padding(), width.even_padding()},
                            {height.dilation, width.dilation},
                            groups};
  if (slides.size() == 2) return conv2d(x, filter, options);

  const Size depth = slides[0].output();
  const Sizes lengths = sizes_of(x);
  call.budget.spend_ops(14 * slides[0].size);
  Value total;
  for (Index tap = 0; tap < slides[0].size; ++tap) {
    const Value planes = reshape_to(slice_by(x, {slides[0].under(1, tap, depth)}),
                                    {lengths[0] * depth, lengths[2], lengths[3], lengths[4]});
    const Value part = conv2d(planes, squeeze(slice(filter, {{0, tap, tap + 1}}), 0), options);
    total = total ? total + part : part;
  }
  const Sizes plane = sizes_of(total);
  return reshape_to(total, {lengths[0], depth, plane[1], plane[2], plane[3]});
}

Value with_bias(const Value& y, const Value& bias) { return move_axis(bias ? y + bias : y, -1, 1); }

/// A transposed convolution is computed as ordinary convolutions. Along one axis, output position
/// `stride * i + phase` is an ordinary convolution of the inputs up to `i` with some of the
/// filter's taps. With a stride of 2 and four taps, for example, even outputs use taps 0 and 2, and
/// odd outputs use taps 1 and 3.
///
/// This struct is a range of adjacent phases that read the same inputs. One convolution computes
/// them all, with a set of filters for each phase.
struct Phases {
  Index first = 0;
  Index count = 1;
  Index nearest = 0;  ///< How far before `i` the last input that they read is.
  Index taps = 0;
};

/// The distance between the inputs that one phase reads.
Index input_step(const PaddedSlide& slide) {
  return slide.dilation / std::gcd(slide.dilation, slide.stride);
}

/// How many more positions each phase has than the input.
Index overhang(const PaddedSlide& slide) { return (slide.span() - 1) / slide.stride; }

std::vector<Phases> phases_of(const Call& call, const PaddedSlide& slide) {
  call.charge_table({4, slide.stride});
  std::vector<Phases> each(slide.stride);
  for (Index offset = 0; offset < slide.span(); offset += slide.dilation) {
    Phases& own = each[offset % slide.stride];
    if (own.taps++ == 0) own.nearest = offset / slide.stride;
  }
  std::vector<Phases> runs;
  for (Index phase = 0; phase < slide.stride; ++phase) {
    const Phases& own = each[phase];
    if (phase > 0 && own.taps == runs.back().taps && own.nearest == runs.back().nearest) {
      ++runs.back().count;
    } else {
      runs.push_back({phase, 1, own.nearest, own.taps});
    }
  }
  return runs;
}

/// The filter that computes the `chosen` phases of each axis, as `[taps..., channels / groups,
/// groups * phases * filters]`.
Value phase_filters(const Call& call, const Slides& slides, const std::vector<Phases>& chosen,
                    Index groups) {
  const Value filter = call[1];
  Dims taps;
  Dims phases;
  for (const Phases& own : chosen) {
    taps.push_back(own.taps);
    phases.push_back(own.count);
  }
  const Shape table{Shape(taps).size(), Shape(phases).size()};
  const Value sources = call.table(table, [&](Index at) {
    Index tap = at / table[1];
    Index phase = at % table[1];
    Index source = 0;
    for (Index i = std::ssize(slides) - 1, step = 1; i >= 0; step *= slides[i--].size) {
      const Index back =
          chosen[i].nearest + ((taps[i] - 1 - (tap % taps[i])) * input_step(slides[i]));
      const Index offset = (back * slides[i].stride) + chosen[i].first + (phase % phases[i]);
      source += offset / slides[i].dilation * step;
      tap /= taps[i];
      phase /= phases[i];
    }
    return source;
  });
  const Size channels = size_along(filter, 0) / groups;
  const Size filters = size_along(filter, 1);
  const Value flat =
      reshape_to(filter, {groups, channels, filters, Shape(window_of(call, filter)).size()});
  Sizes lengths(taps.begin(), taps.end());
  lengths.insert(lengths.end(), {channels, filters * groups * table[1]});
  return reshape_to(transpose(gather(flat, sources, 3), {3, 1, 0, 4, 2}), lengths);
}

/// Computes the `chosen` phases of the first axes and all phases of the other axes, as `[positions,
/// groups, phases..., filters]`. Padding the shorter filters with zeros would save convolutions,
/// but an infinite pixel times such a zero would put NaN outside the pixel's window.
Value convolve_phases(const Call& call, const Slides& slides, Index groups,
                      const std::vector<Phases>& chosen = {}) {
  if (chosen.size() < slides.size()) {
    Values parts;
    for (const Phases& phases : phases_of(call, slides[chosen.size()])) {
      call.budget.spend_ops(16);
      std::vector<Phases> more = chosen;
      more.push_back(phases);
      parts.push_back(convolve_phases(call, slides, groups, more));
    }
    return concat(parts, 2 + static_cast<int>(chosen.size()));
  }
  Sizes dims{size_along(call[0], 0), groups};
  Slides plain;
  for (std::size_t i = 0; i < slides.size(); ++i) {
    const Index step = input_step(slides[i]);
    plain.push_back({.input = slides[i].input,
                     .size = chosen[i].taps,
                     .dilation = step,
                     .before = chosen[i].nearest + ((chosen[i].taps - 1) * step),
                     .after = overhang(slides[i]) - chosen[i].nearest});
    dims[0] = dims[0] * (slides[i].input + overhang(slides[i]));
    dims.emplace_back(chosen[i].count);
  }
  dims.push_back(size_along(call[1], 1));
  if (std::ranges::count(chosen, 0, &Phases::taps) > 0)
    return filled(call[0], call[0].dtype(), dims, 0);
  const Value filters = phase_filters(call, slides, chosen, groups);
  return reshape_to(slide_filter(call, move_axis(call[0], 1, -1), filters, plain, groups), dims);
}

/// Moves the phases out of the channels, and in between the positions.
Value interleaved(const Value& y, const Slides& slides, const Size& images) {
  const auto axes = static_cast<int>(slides.size());
  const Size groups = size_along(y, 1);
  const Size filters = size_along(y, -1);
  Sizes split;
  for (const PaddedSlide& slide : slides) split.push_back(slide.input + overhang(slide));
  split[0] = images * split[0];
  split.push_back(groups);
  Sizes whole{images};
  Order order;
  for (int i = 0; i < axes; ++i) {
    split.emplace_back(slides[i].stride);
    order.insert(order.end(), {i, axes + 1 + i});
    whole.push_back((slides[i].input + overhang(slides[i])) * slides[i].stride);
  }
  split.push_back(filters);
  order.insert(order.end(), {axes, (2 * axes) + 1});
  whole.push_back(groups * filters);
  return reshape_to(permute(reshape_to(y, split), order), whole);
}

Results transposed_convolution(const Call& call) {
  Slides slides = slides_of(call, call[0], window_of(call, call[1]));
  const Index groups = call.integer("group", 1);
  require(groups > 0 && (call[1].shape()[0] == any_dim || call[1].shape()[0] % groups == 0),
          "its groups must divide the channels");
  const Value whole =
      interleaved(convolve_phases(call, slides, groups), slides, size_along(call[0], 0));

  const Dims extra = per_axis(call, "output_padding", slides.size(), 0);
  const Dims wanted = call.integers("output_shape");
  const std::string_view rule = padding_rule(call);
  Sizes before(whole.rank());
  Sizes after(whole.rank());
  for (std::size_t i = 0; i < slides.size(); ++i) {
    PaddedSlide& slide = slides[i];
    const Size full = ((slide.input - 1) * slide.stride) + slide.span() + extra[i];
    Size length = full - slide.before - slide.after;
    if (wanted.size() >= slides.size() || rule.starts_with("SAME")) {
      length = wanted.size() >= slides.size() ? checked_shape(wanted).dims().last(slides.size())[i]
                                              : slide.input * slide.stride;
      slide.share_padding(greater_of(0, full - length), rule == "SAME_UPPER");
    }
    before[i + 1] = 0 - slide.before;
    after[i + 1] = length + slide.before - ((slide.input + overhang(slide)) * slide.stride);
  }
  return {with_bias(pad_or_crop(whole, before, after), call.has(2) ? call[2] : Value())};
}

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

Value convolved(const Call& call, const Value& x, const Value& filter, const Value& bias) {
  const Slides slides = slides_of(call, x, window_of(call, filter));
  const Index groups = call.integer("group", 1);
  require(groups > 0 && (x.shape()[1] == any_dim || groups <= x.shape()[1]),
          "its groups must divide the channels");
  return with_bias(slide_filter(call, move_axis(x, 1, -1),
                                move_axis(move_axis(filter, 1, -1), 0, -1), slides, groups),
                   bias);
}

void add_convolution(Converters& all) {
  all["AveragePool"] = {pooled,
                        "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides"};
  all["Conv"] = {[](const Call& call) -> Results {
                   return {convolved(call, call[0], call[1], call.has(2) ? call[2] : Value())};
                 },
                 convolution_attributes};
  all["ConvTranspose"] = {
      transposed_convolution,
      "auto_pad dilations group kernel_shape output_padding output_shape pads strides"};
  all["MaxPool"] = {pooled, "auto_pad ceil_mode dilations kernel_shape pads storage_order strides"};
}

}  // namespace troupe::detail::onnx
