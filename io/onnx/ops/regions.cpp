#include "io/onnx/layout.hpp"

// Ops that cut a value up, join values, or extend one: Slice, Concat, Pad and the like.

namespace troupe::detail::onnx {
namespace {

Results tiled(const Call& call) {
  Value x = call[0];
  Sizes repeats = sizes_from(call, 1);
  // Before opset 6 it repeats one axis, which is its third operand.
  if (call.opset < 6 && repeats.size() == 1)
    repeats = AxisList({size_from(call, call[2])}, x.rank()).spread(repeats, 1);
  require(std::ssize(repeats) == x.rank(), "it needs a count for each axis");
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (repeats[axis] == 1) continue;
    Sizes lengths = sizes_of(x);
    // The copies lie along a new axis, for which a value of the greatest rank must first make room.
    const bool is_full = x.rank() == Shape::max_rank;
    const int at = is_full ? 1 : axis;
    const Value single = unsqueeze(is_full ? flatten(x, axis) : x, at);
    Sizes copies(single.rank(), 1);
    copies[at] = repeats[axis];
    const Value repeated = expand_to(single, copies);
    lengths[axis] = lengths[axis] * size_along(repeated, at);
    x = reshape_to(repeated, lengths);
  }
  return {x};
}

Results concatenated(const Call& call) {
  Values parts = call.all();
  const int rank = std::ranges::max(parts, {}, &Value::rank).rank();
  // Exporters concatenate an empty vector with parts of any rank, so such vectors are dropped. If
  // the length of one is open, the run checks that it is 0.
  Size stray_elements = 0;
  const auto is_stray = [&](const Value& part) { return part.rank() == 1 && rank > 1; };
  for (const Value& part : parts) {
    if (is_stray(part)) stray_elements = stray_elements + size_along(part, 0);
  }
  std::erase_if(parts, is_stray);
  constexpr std::string_view rule = "its operands must have the same rank";
  const Permuted permuted(parts[0]);
  for (Value& part : parts) {
    require(part.rank() == rank, rule);
    part = permuted.align(part);
  }
  const Value joined = concat(parts, permuted.order[call.axis(call.opset < 4 ? 1 : 0, rank)]);
  return {permuted.restore(require_that(joined, is_equal(stray_elements, 0), rule))};
}

Results split_up(const Call& call) {
  const Permuted permuted(call[0]);
  const int axis = permuted.order[call.axis(0, permuted.base.rank())];
  const Size length = size_along(permuted.base, axis);
  const auto count = std::ssize(call.node.outputs);
  const Sizes given = sizes_from(call, "split", 1);
  require(count > 0 && (given.empty() || std::ssize(given) == count),
          "its parts must fill the axis and the outputs");
  const Size chunk = given.empty() ? divide_up(length, count) : 0;
  Sizes ends{0};
  Size fits = 1;
  for (Index i = 0; i < count; ++i) {
    if (!given.empty()) fits = fits * is_at_most(0, given[i]) * is_at_most(given[i], length);
    ends.push_back(given.empty() ? chunk * (i + 1) : ends.back() + given[i]);
  }
  Value x = require_that(permuted.base, fits, "its parts do not fit in the axis");
  if (!given.empty()) {
    x = require_that(x, is_equal(ends.back(), length),
                     "its parts must fill the axis and the outputs");
    // The check has fixed the axis's length, and with it those of the parts.
    if (ends.back().is_number() && !length.is_number()) {
      Sizes lengths = sizes_of(x);
      lengths[axis] = ends.back();
      x = reshape_to(x, lengths);
    }
  }
  Results parts;
  for (Index i = 0; i < count; ++i)
    parts.emplace_back(permuted.restore(slice_by(x, {{axis, ends[i], ends[i + 1]}})));
  return parts;
}

/// The operand or attribute "axes", which by default is the first `count` axes.
AxisList axes_or_first(const Call& call, std::size_t operand, Index count) {
  const Sizes axes = sizes_from(call, "axes", operand);
  return axes.empty() ? AxisList::first(count, call[0].rank()) : AxisList(axes, call[0].rank());
}

Results sliced(const Call& call) {
  const Sizes starts = sizes_from(call, "starts", 1);
  const Sizes stops = sizes_from(call, "ends", 2);
  const Sizes strides = call.has(4) ? sizes_from(call, 4) : Sizes(starts.size(), 1);
  const AxisList axes = axes_or_first(call, 3, std::ssize(starts));
  require(stops.size() == starts.size() && strides.size() == starts.size() &&
              axes.size() == starts.size(),
          "its starts, ends, axes and steps must be equally many");
  Sizes begins = axes.spread(starts, 0);
  const Sizes ends = axes.spread(stops, SizedSlice().end);
  const Sizes steps = axes.spread(strides, 1);
  const Permuted permuted(call[0]);
  std::vector<SizedSlice> slices;
  for (int axis = 0; axis < call[0].rank(); ++axis) {
    // Going backward, ONNX clamps a start before the axis to its first element, and Python does
    // not.
    if (!is_never_above(1, steps[axis].dim()) && !is_never_above(-1, begins[axis].dim()))
      begins[axis] = greater_of(begins[axis], 0 - size_along(call[0], axis));
    slices.push_back({permuted.order[axis], begins[axis], ends[axis], steps[axis]});
  }
  return {permuted.restore(slice_by(permuted.base, slices))};
}

/// Maps positions, which may lie outside an axis of that length, to positions inside it.
Value sources_of_padding(std::string_view mode, const Value& at, const Size& length) {
  if (mode == "edge") return minimum(maximum(at, 0), (length - 1).value(at));
  const Value period = greater_of(1, mode == "wrap" ? length : 2 * (length - 1)).value(at);
  const Value rest = at - at / period * period;
  const Value phase = where(less(rest, 0), rest + period, rest);
  return where(less(phase, length.value(at)), phase, period - phase);
}

Value padded_with_constant(const Call& call, const Sizes& before, const Sizes& after) {
  if (!call.has(2) || call[2].shape().size() == 0)
    return pad_or_crop(call[0], before, after, call.real("value", 0));
  require(dims_agree(call[2].shape().size(), 1), "its value must be a single number");
  const Value value = cast(reshape(call[2], {}), call[0].dtype());
  if (const Tensor known = call.known(value))
    return pad_or_crop(call[0], before, after, as_scalar(known));
  const Value is_inside = pad_or_crop(filled_like(call[0], boolean, 1), before, after);
  return where(is_inside, pad_or_crop(call[0], before, after), value);
}

Results padded(const Call& call) {
  const Value x = call[0];
  const std::string_view mode = call.choice("mode", {"constant", "reflect", "edge", "wrap"});
  const Sizes counts = sizes_from(call, call.opset < 2 ? "paddings" : "pads", 1);
  const AxisList axes =
      call.has(3) ? AxisList(sizes_from(call, 3), x.rank()) : AxisList::first(x.rank(), x.rank());
  require(counts.size() == 2 * axes.size(), "it needs two counts for each axis");
  const Sizes before = axes.spread(std::span(counts).first(axes.size()), 0);
  const Sizes after = axes.spread(std::span(counts).last(axes.size()), 0);
  if (mode == "constant") return {padded_with_constant(call, before, after)};
  const Permuted permuted(x);
  Value y = permuted.base;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (before[axis] == 0 && after[axis] == 0) continue;
    const Size length = size_along(x, axis);
    y = require_padding_in_range(y, length, before[axis], after[axis]);
    // Negative counts crop first, and only what is left is repeated.
    const Size first = greater_of(0, 0 - before[axis]);
    const Size kept = length - first + lesser(0, after[axis]);
    const Size total = length + before[axis] + after[axis];
    y = require_that(y, greater_of(is_less(0, kept), is_equal(total, 0)),
                     "an empty axis has nothing to repeat");
    const Value at = positions_below(total, x) - (before[axis] + first).value(x);
    y = gather(y, sources_of_padding(mode, at, kept) + first.value(x), permuted.order[axis]);
  }
  return {permuted.restore(y)};
}

Results cropped_or_padded(const Call& call) {
  const Value x = call[0];
  const Sizes wanted = sizes_from(call, 1);
  const Dims named = call.integers("axes");
  const std::vector<int> axes =
      named.empty() ? axes_between(0, x.rank()) : checked_axes(named, x.rank());
  require(wanted.size() == axes.size(), "it needs a length for each of its axes");
  Sizes before(x.rank());
  Sizes after(x.rank());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Size growth = require_that(wanted[i], is_at_most(0, wanted[i]), "a length is negative") -
                        size_along(x, axes[i]);
    before[axes[i]] = growth / 2;
    after[axes[i]] = growth - before[axes[i]];
  }
  return {pad_or_crop(x, before, after)};
}

}  // namespace

void add_regions(Converters& all) {
  all["CenterCropPad"] = {cropped_or_padded, "axes"};
  all["Concat"] = {concatenated, "axis"};
  all["Pad"] = {padded, "mode paddings pads value", 1};
  all["Slice"] = {sliced, "axes ends starts"};
  all["Split"] = {split_up, "axis num_outputs split"};
  all["Tile"] = {tiled};
}

}  // namespace troupe::detail::onnx
