#include "engine/ops/selection.hpp"

#include "engine/ops/internal.hpp"
#include "engine/ops/sorting.hpp"
#include "io/onnx/layout.hpp"

// Ops whose result's shape depends on their operands' elements.

namespace troupe::detail::onnx {
namespace {

Value nonzero_positions(const Value& x) {
  return true_positions(reshape(x.dtype() == boolean ? x : not_equal(x, 0), {any_dim}));
}

Results nonzero(const Call& call) {
  const Value found = unsqueeze(nonzero_positions(call[0]), 0);
  if (call[0].rank() <= 1) return {found};
  const Sizes lengths = sizes_of(call[0]);
  Sizes steps;
  while (steps.size() < lengths.size())
    steps.push_back(product_of(std::span(lengths).subspan(steps.size() + 1)));
  const auto column = [&](const Sizes& sizes) { return unsqueeze(vector_of(sizes, found), 1); };
  const Value whole = found / column(steps);
  return {whole - whole / column(lengths) * column(lengths)};
}

Results compressed(const Call& call) {
  const Value kept = nonzero_positions(call[1]);
  if (call.find("axis") == nullptr) return {gather(reshape(call[0], {any_dim}), kept)};
  return {gather(call[0], kept, call.axis(0, call[0].rank()))};
}

Results suppress_overlaps(const Call& call) {
  const auto threshold = [&](std::size_t operand, float fallback) {
    return call.has(operand) ? cast(reshape(call[operand], {}), f32)
                             : call.constant(scalar(fallback));
  };
  return {non_max_suppression(cast(call[0], f32), cast(call[1], f32),
                              {.most = call.has(2) ? size_from(call, call[2]) : 0,
                               .most_overlap = threshold(3, 0),
                               .least_score = threshold(4, -std::numeric_limits<float>::infinity()),
                               .is_centred = call.integer("center_point_box", 0) != 0})};
}

/// Whether each row of `matrix` differs from the one before it. NaN equals NaN.
Value starts_new_run(const Value& matrix) {
  const Value at = positions_below(size_along(matrix, 0), matrix);
  const Value before = gather(matrix, at - 1);
  const Value is_number = maximum(equal(matrix, matrix), equal(before, before));
  const Value differences = sum(cast(minimum(not_equal(matrix, before), is_number), i64), 1);
  return maximum(greater(differences, 0), equal(at, 0));
}

Results distinct_slices(const Call& call) {
  const bool has_axis = call.find("axis") != nullptr;
  const int axis = has_axis ? call.axis(0, call[0].rank()) : 0;
  const Value x = has_axis ? call[0] : reshape(call[0], {any_dim});
  const Value rows = flatten(move_axis(x, axis, 0));
  const Value order = row_order(rows);
  const Value is_start = starts_new_run(gather(rows, order));
  const Value starts = true_positions(is_start);
  Value firsts = gather(order, starts);
  Value inverse = scatter(order, order, cumsum(cast(is_start, i64), 0) - 1, {});
  if (call.integer("sorted", 1) == 0) {
    const Value by_occurrence = row_order(unsqueeze(firsts, 1));
    firsts = gather(firsts, by_occurrence);
    inverse = gather(row_order(unsqueeze(by_occurrence, 1)), inverse);
  }
  const Value counts = scatter(full_like(firsts, 0), inverse, full_like(inverse, 1),
                               {.merge = kernels::Binary::add});
  return {gather(x, firsts, axis), firsts, inverse, counts};
}

}  // namespace

void add_selection(Converters& all) {
  all["Compress"] = {compressed, "axis", 1};
  all["NonMaxSuppression"] = {suppress_overlaps, "center_point_box", 0};
  all["NonZero"] = {nonzero, "", 0};
  all["Unique"] = {distinct_slices, "axis sorted"};
}

}  // namespace troupe::detail::onnx
