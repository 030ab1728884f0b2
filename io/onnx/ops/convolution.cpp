#include "io/onnx/ops/convolution.hpp"

#include <numeric>

#include "io/onnx/layout.hpp"

// Convolution and pooling over one, two or three axes. Inside this file, images are channels-last.

namespace troupe::detail::onnx {
namespace {

/// How a window slides along one axis. Unlike `kernels::Slide`, it may have different padding
/// before and after.
struct PaddedSlide {
  Index input = 1;
  Index size = 1;
  Index stride = 1;
  Index dilation = 1;
  Index before = 0;
  Index after = 0;

  Index span() const { return ((size - 1) * dilation) + 1; }

  Index output(bool rounds_up = false) const {
    const Index room = input + before + after - span();
    require(room >= 0 || (rounds_up && room > -stride), "its window does not fit in its input");
    const Index count = ((room + (rounds_up ? stride - 1 : 0)) / stride) + 1;
    return rounds_up && (count - 1) * stride >= input + before ? count - 1 : count;
  }

  /// The input positions that tap number `tap` reads, in each of `count` windows.
  Slice under(int axis, Index tap, Index count) const {
    return {axis, tap * dilation, (tap * dilation) + ((count - 1) * stride) + 1, stride};
  }

  void share_padding(Index total, bool more_after) {
    before = more_after ? total / 2 : total - (total / 2);
    after = total - before;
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
  require(axes > 0 && x.rank() == std::ssize(window) + 2 && std::ranges::min(window) > 0 &&
              std::ranges::max(window) <= 1 << 20,
          "its window does not match its input");
  const Dims strides = per_axis(call, "strides", axes, 1);
  const Dims dilations = per_axis(call, "dilations", axes, 1);
  const Dims pads = per_axis(call, "pads", 2 * axes, 0);
  const std::string_view rule = padding_rule(call);
  Slides slides;
  for (std::size_t i = 0; i < axes; ++i) {
    PaddedSlide slide{x.shape().dims()[2 + i], window[i], strides[i], dilations[i], pads[i],
                      pads[axes + i]};
    const Index needed = ((kernels::ceil_div(slide.input, slide.stride) - 1) * slide.stride) +
                         slide.span() - slide.input;
    if (rule != "NOTSET")
      slide.share_padding(rule == "VALID" ? 0 : std::max<Index>(0, needed), rule == "SAME_UPPER");
    slides.push_back(slide);
  }
  return slides;
}

Dims window_of(const Value& filter) {
  require(filter.rank() > 2, "its filter has too few axes");
  return dims_of(sub_shape(filter.shape(), 2, filter.rank()));
}

/// `filter` is `[window..., channels / groups, filters]`.
Value slide_filter(const Call& call, Value x, const Value& filter, Slides slides, Index groups) {
  if (slides.size() == 1)
    return squeeze(slide_filter(call, unsqueeze(x, 1), unsqueeze(filter, 0),
                                {PaddedSlide(), slides[0]}, groups),
                   1);
  // `conv2d` pads only the last two spatial axes, and by the same amount on both sides. Any other
  // padding is done here.
  Dims before(x.rank());
  Dims after(x.rank());
  for (std::size_t i = 0; i < slides.size(); ++i) {
    const Index even = i + 2 < slides.size() ? 0 : std::min(slides[i].before, slides[i].after);
    before[i + 1] = slides[i].before - even;
    after[i + 1] = slides[i].after - even;
  }
  x = pad(x, before, after);
  const PaddedSlide& height = slides[slides.size() - 2];
  const PaddedSlide& width = slides.back();
  const ConvOptions options{
      {height.stride, width.stride},
      {std::min(height.before, height.after), std::min(width.before, width.after)},
      {height.dilation, width.dilation},
      groups};
  if (slides.size() == 2) return conv2d(x, filter, options);

  const Index depth = slides[0].output();
  call.budget.spend_ops(14 * slides[0].size);
  Value total;
  for (Index tap = 0; tap < slides[0].size; ++tap) {
    const Value planes = reshape(slice(x, {slides[0].under(1, tap, depth)}),
                                 with_rows(x.shape()[0] * depth, sub_shape(x.shape(), 2, 5)));
    const Value part = conv2d(planes, squeeze(slice(filter, {{0, tap, tap + 1}}), 0), options);
    total = total ? total + part : part;
  }
  return reshape(total, with_rows(x.shape()[0], with_dim(total.shape(), 0, depth)));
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
  for (Index tap = 0; tap < slide.size; ++tap) {
    Phases& own = each[tap * slide.dilation % slide.stride];
    if (own.taps++ == 0) own.nearest = tap * slide.dilation / slide.stride;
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
  const Index channels = filter.shape()[0] / groups;
  const Value flat =
      reshape(filter, {groups, channels, filter.shape()[1], Shape(window_of(filter)).size()});
  taps.insert(taps.end(), {channels, any_dim});
  return reshape(transpose(gather(flat, sources, 3), {3, 1, 0, 4, 2}), Shape(taps));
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
  Dims positions{call[0].shape()[0]};
  Dims dims{0, groups};
  Slides plain;
  for (std::size_t i = 0; i < slides.size(); ++i) {
    const Index step = input_step(slides[i]);
    plain.push_back({.input = slides[i].input,
                     .size = chosen[i].taps,
                     .dilation = step,
                     .before = chosen[i].nearest + ((chosen[i].taps - 1) * step),
                     .after = overhang(slides[i]) - chosen[i].nearest});
    positions.push_back(slides[i].input + overhang(slides[i]));
    dims.push_back(chosen[i].count);
  }
  dims[0] = Shape(positions).size();
  dims.push_back(call[1].shape()[1]);
  if (std::ranges::count(chosen, 0, &Phases::taps) > 0)
    return call.full({call[0].dtype(), Shape(dims)}, 0);
  const Value filters = phase_filters(call, slides, chosen, groups);
  return reshape(slide_filter(call, move_axis(call[0], 1, -1), filters, plain, groups),
                 Shape(dims));
}

/// Moves the phases out of the channels, and in between the positions.
Value interleaved(const Value& y, const Slides& slides, Index images) {
  const auto axes = static_cast<int>(slides.size());
  const Index groups = y.shape()[1];
  const Index filters = y.shape()[-1];
  Dims split;
  for (const PaddedSlide& slide : slides) split.push_back(slide.input + overhang(slide));
  split[0] = Shape{images, split[0]}.size();
  split.push_back(groups);
  Dims whole{images};
  Order order;
  for (int i = 0; i < axes; ++i) {
    split.push_back(slides[i].stride);
    order.insert(order.end(), {i, axes + 1 + i});
    whole.push_back((slides[i].input + overhang(slides[i])) * slides[i].stride);
  }
  split.push_back(filters);
  order.insert(order.end(), {axes, (2 * axes) + 1});
  whole.push_back(groups * filters);
  return reshape(permute(reshape(y, Shape(split)), order), Shape(whole));
}

Results transposed_convolution(const Call& call) {
  Slides slides = slides_of(call, call[0], window_of(call[1]));
  const Index groups = call.integer("group", 1);
  require(groups > 0 && call[1].shape()[0] % groups == 0, "its groups must divide the channels");
  const Value whole =
      interleaved(convolve_phases(call, slides, groups), slides, call[0].shape()[0]);

  const Dims extra = per_axis(call, "output_padding", slides.size(), 0);
  const Dims wanted = call.integers("output_shape");
  const std::string_view rule = padding_rule(call);
  Dims before(whole.rank());
  Dims after(whole.rank());
  for (std::size_t i = 0; i < slides.size(); ++i) {
    PaddedSlide& slide = slides[i];
    const Index full = ((slide.input - 1) * slide.stride) + slide.span() + extra[i];
    Index length = full - slide.before - slide.after;
    if (wanted.size() >= slides.size() || rule.starts_with("SAME")) {
      length = wanted.size() >= slides.size() ? checked_shape(wanted).dims().last(slides.size())[i]
                                              : slide.input * slide.stride;
      slide.share_padding(std::max<Index>(0, full - length), rule == "SAME_UPPER");
    }
    before[i + 1] = -slide.before;
    after[i + 1] = length + slide.before - whole.shape().dims()[i + 1];
  }
  return {with_bias(pad_or_crop(whole, before, after), call.has(2) ? call[2] : Value())};
}

/// Pools one axis after another with slices, for the windows that the pooling kernels do not take.
Value pool_by_axes(const Call& call, Value x, const Slides& slides, const PoolOptions& options,
                   bool averages) {
  for (int axis = 1; axis <= std::ssize(slides); ++axis) {
    const PaddedSlide& slide = slides[axis - 1];
    const Index count = slide.output(options.ceil_mode);
    Dims before(x.rank());
    Dims after(x.rank());
    before[axis] = slide.before;
    after[axis] = slide.after + slide.stride;
    const Value wide =
        pad(x, before, after, averages ? 0 : -std::numeric_limits<double>::infinity());
    call.budget.spend_ops(5 * slide.size);
    x = slice(wide, {slide.under(axis, 0, count)});
    for (Index tap = 1; tap < slide.size; ++tap) {
      const Value next = slice(wide, {slide.under(axis, tap, count)});
      x = averages ? x + next : maximum(x, next);
    }
    if (!averages) continue;
    const Index low = options.count_padding ? 0 : slide.before;
    const Index high = slide.before + slide.input + (options.count_padding ? slide.after : 0);
    const Value counted = call.table({count}, [&](Index i) {
      const auto taps_below = [&](Index limit) {
        return std::min(
            slide.size,
            kernels::ceil_div(std::max<Index>(0, limit - (i * slide.stride)), slide.dilation));
      };
      return std::max<Index>(1, taps_below(high) - taps_below(low));
    });
    x = x / along_axis(cast(counted, x.dtype()), axis, x.rank());
  }
  return x;
}

Results pooled(const Call& call) {
  const Slides slides = slides_of(call, call[0], call.integers("kernel_shape"));
  const Value x = move_axis(call[0], 1, -1);
  const bool averages = call.node.op == "AveragePool";
  const PaddedSlide height = slides.size() > 1 ? slides[0] : PaddedSlide();
  const PaddedSlide& width = slides.back();
  const PoolOptions options{{height.size, width.size},
                            Size2d{height.stride, width.stride},
                            {height.before, width.before},
                            call.integer("ceil_mode", 0) != 0 && padding_rule(call) == "NOTSET",
                            call.integer("count_include_pad", 0) != 0};
  const auto is_plain = [](const PaddedSlide& slide) {
    return slide.dilation == 1 && slide.before == slide.after && slide.before <= slide.size / 2 &&
           slide.size <= slide.input + (2 * slide.before);
  };
  if (slides.size() > 2 || !is_floating(x.dtype()) || !std::ranges::all_of(slides, is_plain))
    return {move_axis(pool_by_axes(call, x, slides, options, averages), -1, 1)};
  const auto pool = averages ? avg_pool2d : max_pool2d;
  return {move_axis(
      slides.size() == 2 ? pool(x, options) : squeeze(pool(unsqueeze(x, 1), options), 1), -1, 1)};
}

}  // namespace

Value convolved(const Call& call, const Value& x, const Value& filter, const Value& bias) {
  const Slides slides = slides_of(call, x, window_of(filter));
  const Index groups = call.integer("group", 1);
  require(groups > 0 && groups <= x.shape()[1], "its groups must divide the channels");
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
