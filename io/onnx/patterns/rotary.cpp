#include "engine/ops/attention.hpp"
#include "engine/ops/builtin.hpp"
#include "io/onnx/patterns/patterns.hpp"

namespace troupe::detail::onnx {
namespace {

/// Whether `part` is the positions `wanted` of the last axis of `x`, whose length is a number.
bool is_part_of(const Term& part, const Term& x, Range wanted) {
  if (!part.is("slice") || part[0] != x || part.length(-1) != wanted.size()) return false;
  if (part.node().inputs.size() > 1) return false;  // Only a run finds its bounds.
  const Index length = x.length(-1).number();
  const std::vector<Slice> slices = slices_of(part.attributes());
  return std::ranges::all_of(slices, [&](const Slice& slice) {
    if (slice.axis != part.node_axis(-1))
      return slice.begin == 0 && slice.end == Slice{}.end && slice.step == 1;
    const Index begin = slice.begin < 0 ? std::max<Index>(0, slice.begin + length) : slice.begin;
    return begin == wanted.begin && slice.step == 1;
  });
}

/// Whether `term` is `concat({-b, a}, -1)`, where `a` and `b` are the halves of `x`.
bool is_rotated_half(const Term& term, const Term& x) {
  const Dim length = x.length(-1);
  if (!term.is("concat") || term.node().inputs.size() != 2 || !length.is_number() ||
      length.number() % 2 != 0 || term.attributes().integer("axis") != term.node_axis(-1))
    return false;
  const Index half = length.number() / 2;
  const auto [second, sign] = Scaled(term[0]);
  return sign == -1 && is_part_of(second, x, {half, 2 * half}) && is_part_of(term[1], x, {0, half});
}

}  // namespace

Value as_rotary_embedding(const Term& result) {
  for (const auto& [straight, crossed] : either_order(result, "add")) {
    for (const auto& [x, cos] : either_order(straight, "mul")) {
      for (const auto& [rotated, sin] : either_order(crossed, "mul")) {
        if (is_rotated_half(rotated, x) && cos.length(-1) == x.length(-1) &&
            sin.length(-1) == x.length(-1))
          return rotary_embedding(x.value(), cos.value(), sin.value());
      }
    }
  }
  return {};
}

}  // namespace troupe::detail::onnx
