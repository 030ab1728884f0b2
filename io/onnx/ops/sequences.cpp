#include "io/onnx/layout.hpp"
#include "io/onnx/sequence.hpp"

namespace troupe::detail::onnx {
namespace {

// A split into more parts than this is stacked even if their number is known. A loop that picks
// from a list must stack it again in every step.
constexpr Index most_listed_parts = 16;

/// The position in the sequence that an operand names, or `fallback` if the operand is left out. If
/// `past_end` is 1, the position may be just past the last element.
Size place_in(const Call& call, std::size_t operand, Index fallback, Index past_end) {
  const Size count = count_of(call.sequence(0));
  const Size at = call.has(operand) ? Size(call[operand]) : fallback;
  const Size is_inside = is_at_most(0 - count, at) * is_less(at, count + past_end);
  return require_that(choose(is_less(at, 0), at + count, at), is_inside,
                      "its position is outside the sequence");
}

Results element_at(const Call& call) {
  const Item& sequence = call.sequence(0);
  const Size at = place_in(call, 1, 0, 0);
  if (sequence.is_stacked || !at.is_number())
    call.budget.spend_ops(8 * std::ssize(sequence.values));
  return {element_of(sequence, at)};
}

Results inserted(const Call& call) {
  Item longer = joined(call.sequence(0), Item::sequence({call[1]}));
  if (!call.has(2)) return {longer};
  const Size at = place_in(call, 2, 0, 1);
  if (!longer.is_stacked && at.is_number()) {
    std::rotate(longer.values.begin() + at.number(), longer.values.end() - 1, longer.values.end());
    return {longer};
  }
  call.budget.spend_ops(8 * std::ssize(longer.values));
  const StackedSequence all = stacked(longer);
  const Value place = at.value(all.rows);
  const Value i = positions_below(all.count(), all.rows);
  const Value last = (all.count() - 1).value(i);
  return {item_of(picked(all, where(equal(i, place), last, i - cast(greater(i, place), i64))))};
}

Results erased(const Call& call) {
  Item sequence = call.sequence(0);
  const Size at = place_in(call, 1, -1, 0);
  if (!sequence.is_stacked && at.is_number()) {
    sequence.values.erase(sequence.values.begin() + at.number());
    return {sequence};
  }
  call.budget.spend_ops(8 * std::ssize(sequence.values));
  const StackedSequence all = stacked(sequence);
  const Value i = positions_below(all.count() - 1, all.rows);
  return {item_of(picked(all, i + cast(greater_equal(i, at.value(i)), i64)))};
}

/// Removes the padding along each axis but `except`. The elements must be equally long there.
void trim_padding(StackedSequence& sequence, int except) {
  for (int axis = 0; axis < std::ssize(sequence.lengths); ++axis) {
    if (axis == except || !sequence.lengths[axis]) continue;
    const Value lengths = require_that(std::exchange(sequence.lengths[axis], {}),
                                       is_less(0, sequence.count()), "its sequence is empty");
    const Size length = require_that(Size(max(lengths)), Size(equal(min(lengths), max(lengths))),
                                     "the elements of its sequence differ in shape");
    sequence.rows = slice_by(sequence.rows, {{axis + 1, 0, length}});
  }
}

Results concat_from_sequence(const Call& call) {
  const Item& sequence = call.sequence(0);
  const bool adds_axis = call.integer("new_axis", 0) != 0;
  require(!sequence.values.empty(), "its sequence is empty");
  if (!sequence.is_stacked) {
    Values parts = sequence.values;
    call.budget.spend_ops(std::ssize(parts));
    const int axis = call.axis(0, parts[0].rank() + (adds_axis ? 1 : 0));
    for (Value& part : parts) part = adds_axis ? unsqueeze(part, axis) : part;
    return {concat(parts, axis)};
  }
  StackedSequence all = stacked(sequence);
  const int axis = call.axis(0, all.rows.rank() - (adds_axis ? 0 : 1));
  all.rows = require_that(all.rows, is_less(0, all.count()), "its sequence is empty");
  trim_padding(all, adds_axis ? -1 : axis);
  return {adds_axis ? move_axis(all.rows, 0, axis) : concat_padded(all, axis)};
}

Item split_into_list(const Call& call, int axis, const Dims& sizes) {
  call.budget.spend_ops(4 * std::ssize(sizes));
  Values parts;
  Size begin = 0;
  for (const Index size : sizes) {
    require(size >= 0, "a part has a negative length");
    const Value x = require_that(call[0], is_at_most(begin + size, size_along(call[0], axis)),
                                 "its parts do not fit in the axis");
    parts.push_back(slice_by(x, {{axis, begin, begin + size}}));
    begin = begin + size;
  }
  return Item::sequence(std::move(parts));
}

/// `lengths` is the i64 vector of the parts' lengths.
Item split_into_stack(const Value& x, int axis, const Value& lengths) {
  const Size whole = size_along(x, axis);
  const Value with_zero = pad(lengths, {1}, {0});
  const Size fit = is_at_most(0, Size(min(with_zero))) * is_at_most(Size(max(with_zero)), whole) *
                   is_at_most(Size(sum(lengths)), whole);
  const Size longest = require_that(Size(max(with_zero)), fit, "its parts do not fit in the axis");
  const Value positions = unsqueeze(cumsum(lengths, 0) - lengths, 1) + positions_below(longest, x);
  StackedSequence parts = sequence_of_rows(
      move_axis(gather(x, minimum(positions, (whole - 1).value(x)), axis), axis, 0));
  parts.lengths[axis] = lengths;
  return item_of(parts);
}

Results split_to_sequence(const Call& call) {
  const Value x = call[0];
  const int axis = call.axis(0, x.rank());
  if (call.has(1) && call[1].rank() > 0) {
    require(call[1].rank() == 1, "the lengths of its parts must be a vector");
    return {call.known(call[1]) ? split_into_list(call, axis, call.integers(1))
                                : split_into_stack(x, axis, cast(call[1], i64))};
  }
  const Size whole = size_along(x, axis);
  const Size given = call.has(1) ? Size(call[1]) : 1;
  // The standard ignores keepdims if a length is given. But PyTorch exports `unbind` with a length
  // of 1, and ONNX Runtime then drops the axis.
  const bool keeps_axis = given != 1 || call.integer("keepdims", 1) != 0;
  const Size size = require_that(given, is_less(0, given), "its parts must have a length");
  const Size count = (whole / size) + is_less(0, whole % size);
  if (count.is_number() && size.is_number() && whole.is_number() &&
      count.number() <= most_listed_parts) {
    Dims sizes(count.number(), size.number());
    if (whole % size != 0) sizes.back() = (whole % size).number();
    Item parts = split_into_list(call, axis, sizes);
    for (Value& part : parts.values) part = keeps_axis ? part : squeeze(part, axis);
    return {parts};
  }
  if (!keeps_axis) return {item_of(sequence_of_rows(move_axis(x, axis, 0)))};
  if (whole % size != 0) {
    const Value left = whole.value(x) - (positions_below(count, x) * size.value(x));
    return {split_into_stack(x, axis, minimum(left, size.value(x)))};
  }
  Sizes sizes = sizes_of(x);
  sizes[axis] = size;
  sizes.insert(sizes.begin() + axis, count);
  return {item_of(sequence_of_rows(move_axis(reshape_to(x, sizes), axis, 0)))};
}

Results sequence_length(const Call& call) {
  const Item& sequence = call.sequence(0);
  if (sequence.is_stacked) return {count_of(sequence).value(sequence.values[0])};
  return {call.constant(scalar<Index>(std::ssize(sequence.values)))};
}

/// An optional value is its element, or an item with nothing in it.
bool holds_element(const Call& call) {
  return call.has(0) || (!call.operands.empty() && call.operands[0].is_sequence);
}

Results optional_element(const Call& call) {
  require(holds_element(call), "its optional value is empty");
  return {call.operands[0]};
}

}  // namespace

void add_sequences(Converters& all) {
  all["ConcatFromSequence"] = {concat_from_sequence, "axis new_axis"};
  all["Optional"] = {
      [](const Call& call) { return holds_element(call) ? optional_element(call) : Results(1); },
      "type"};
  all["OptionalGetElement"] = {optional_element};
  all["OptionalHasElement"] = {
      [](const Call& call) -> Results { return {call.constant(scalar(holds_element(call)))}; }};
  all["SequenceAt"] = {element_at};
  all["SequenceConstruct"] = {
      [](const Call& call) -> Results { return {Item::sequence(call.all())}; }};
  all["SequenceEmpty"] = {[](const Call&) -> Results { return {Item::sequence({})}; }, "dtype"};
  all["SequenceErase"] = {erased};
  all["SequenceInsert"] = {inserted};
  all["SequenceLength"] = {sequence_length};
  all["SplitToSequence"] = {split_to_sequence, "axis keepdims"};
}

}  // namespace troupe::detail::onnx
