#include "io/onnx/ops/convolution.hpp"

#include <numeric>

#include "io/onnx/layout.hpp"
#include "io/onnx/ops/window.hpp"
#include "io/onnx/quantized/quantized.hpp"

// Convolution over one, two or three axes. Inside this file, images are channels-last.

namespace troupe::detail::onnx {
namespace {

Dims window_of(const Call& call, const Value& filter) {
  require(filter.rank() > 2, "its filter has too few axes");
  if (filter.rank() > 5 || call.integers("kernel_shape").size() > 3)
    fail(Errc::unsupported, "troupe convolves over at most 3 axes");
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

}  // namespace

Value convolved(const Call& call, const Value& x, const Value& filter, const Value& bias) {
  if (const Value y = quantized_convolution(call, x, filter)) return with_bias(y, bias);
  const Slides slides = slides_of(call, x, window_of(call, filter));
  const Index groups = call.integer("group", 1);
  require(groups > 0 && (x.shape()[1] == any_dim || groups <= x.shape()[1]),
          "its groups must divide the channels");
  return with_bias(slide_filter(call, move_axis(x, 1, -1),
                                move_axis(move_axis(filter, 1, -1), 0, -1), slides, groups),
                   bias);
}

void add_convolution(Converters& all) {
  all["Conv"] = {[](const Call& call) -> Results {
                   return {convolved(call, call[0], call[1], call.has(2) ? call[2] : Value())};
                 },
                 convolution_attributes};
  all["ConvTranspose"] = {
      transposed_convolution,
      "auto_pad dilations group kernel_shape output_padding output_shape pads strides"};
}

}  // namespace troupe::detail::onnx
