#include "io/onnx/call.hpp"

namespace troupe::detail::onnx {
namespace {

/// The position in the sequence that an operand names, or `fallback` if the operand is left out. If
/// `past_end` is 1, the position may be just past the last element.
Index place_in(const Call& call, std::size_t operand, Index fallback, Index past_end) {
  const auto size = std::ssize(call.sequence(0));
  const Index at = call.has(operand) ? call.integer(operand) : fallback;
  require(at >= -size && at < size + past_end, "its position is outside the sequence");
  return at < 0 ? at + size : at;
}

Results inserted(const Call& call) {
  Values values = call.sequence(0);
  values.insert(values.begin() + place_in(call, 2, std::ssize(values), 1), call[1]);
  return {Item::sequence(std::move(values))};
}

Results erased(const Call& call) {
  Values values = call.sequence(0);
  values.erase(values.begin() + place_in(call, 1, -1, 0));
  return {Item::sequence(std::move(values))};
}

Results joined_sequence(const Call& call) {
  Values parts = call.sequence(0);
  // The result of a loop that ran no iteration.
  const Attribute* if_empty = call.find("if_empty");
  if (parts.empty() && if_empty != nullptr) return {call.constant(if_empty->tensor)};
  require(!parts.empty(), "its sequence is empty");
  call.budget.spend_ops(std::ssize(parts));
  const bool stacks = call.integer("new_axis", 0) != 0;
  const int axis = call.axis(0, parts[0].rank() + (stacks ? 1 : 0));
  for (Value& part : parts) part = stacks ? unsqueeze(part, axis) : part;
  return {concat(parts, axis)};
}

Results split_to_sequence(const Call& call) {
  const Value x = call[0];
  const int axis = call.axis(0, x.rank());
  const Index length = x.shape()[axis];
  Dims sizes = call.integers(1);
  if (!call.has(1) || call[1].rank() == 0) {
    const Index size = call.has(1) ? call.integer(1) : 1;
    require(size > 0 && length / size < 1 << 20, "its parts must have a length, and be under 2^20");
    sizes.assign(length / size, size);
    if (length % size != 0) sizes.push_back(length % size);
  }
  call.budget.spend_ops(2 * std::ssize(sizes));
  Values parts;
  Index begin = 0;
  for (const Index size : sizes) {
    require(size >= 0 && size <= length - begin, "its parts do not fit in the axis");
    const Value part = slice(x, {{axis, begin, begin + size}});
    parts.push_back(call.has(1) || call.integer("keepdims", 1) != 0 ? part : squeeze(part, axis));
    begin += size;
  }
  return {Item::sequence(std::move(parts))};
}

}  // namespace

void add_sequences(Converters& all) {
  all["ConcatFromSequence"] = {joined_sequence, "axis new_axis"};
  all["SequenceAt"] = {
      [](const Call& call) -> Results { return {call.sequence(0)[place_in(call, 1, 0, 0)]}; }};
  all["SequenceConstruct"] = {
      [](const Call& call) -> Results { return {Item::sequence(call.all())}; }};
  all["SequenceEmpty"] = {[](const Call&) -> Results { return {Item::sequence({})}; }, "dtype"};
  all["SequenceErase"] = {erased};
  all["SequenceInsert"] = {inserted};
  all["SequenceLength"] = {[](const Call& call) -> Results {
    return {call.constant(scalar<Index>(std::ssize(call.sequence(0))))};
  }};
  all["SplitToSequence"] = {split_to_sequence, "axis keepdims"};
}

}  // namespace troupe::detail::onnx
