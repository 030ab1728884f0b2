#include "engine/ops/half.hpp"
#include "engine/ops/internal.hpp"
#include "engine/ops/view.hpp"
#include "io/onnx/layout.hpp"

namespace troupe::detail::onnx {
namespace {

std::optional<kernels::Binary> merge_named(std::string_view name) {
  if (name == "none") return std::nullopt;
  if (name == "add" || name == "mean") return kernels::Binary::add;
  if (name == "mul") return kernels::Binary::mul;
  return name == "max" ? kernels::Binary::maximum : kernels::Binary::minimum;
}

/// `scatter`, with the node's "reduction".
Value scatter_as_chosen(const Call& call, const Value& x, const Value& indices,
                        ScatterOptions options) {
  const std::string_view name =
      call.choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
  options.merge = merge_named(name);
  if (name != "mean") return scatter(x, indices, call[2], options);
  const Value counts =
      scatter(filled_like(x, i64, 1), indices, filled_like(call[2], i64, 1), options);
  if (is_floating(x.dtype()))
    return scatter(x, indices, call[2], options) / cast_unrounded(counts, x.dtype());

  // Quotients and remainders are summed apart, since the sum of the elements may overflow.
  const DType wide = x.dtype() == u64 ? u64 : i64;
  const auto divided = [&](const Value& numbers, const Value& by) {
    const Value a = cast(numbers, wide);
    const Value b = cast(by, wide);
    const Value quotient = a / b - cast(less(a - a / b * b, 0), wide);  // It is rounded down.
    return std::pair(quotient, a - quotient * b);
  };
  const auto [own, own_rest] = divided(x, counts);
  const auto [more, more_rest] =
      divided(call[2], options.per_element ? gather_elements(counts, indices, options.axis)
                                           : gather(counts, indices, options.axis));
  return cast(scatter(own, indices, more, options) +
                  scatter(own_rest, indices, more_rest, options) / cast(counts, wide),
              x.dtype());
}

/// The part of `x` that `indices` covers, which may be less than all of it on the other axes.
Value covered(const Value& x, const Value& indices, int axis) {
  require(indices.rank() == x.rank(), "its indices must have the rank of its data");
  std::vector<SizedSlice> slices;
  for (int other = 0; other < x.rank(); ++other) {
    if (other != axis) slices.push_back({other, 0, size_along(indices, other)});
  }
  return slice_by(x, slices);
}

Results gathered_elements(const Call& call) {
  const int axis = call.axis(0, call[0].rank());
  return {gather_elements(covered(call[0], call[1], axis), call[1], axis)};
}

Results scattered_elements(const Call& call) {
  const Value x = call[0];
  const int axis = call.axis(0, x.rank());
  Value part = scatter_as_chosen(call, covered(x, call[1], axis), call[1], {axis, true});
  Sizes rest;
  for (int i = 0; i < x.rank(); ++i) rest.push_back(size_along(x, i) - size_along(part, i));
  const Sizes none(rest.size());
  if (rest == none) return {part};
  return {where(pad_by(filled_like(part, boolean, 1), none, rest), pad_by(part, none, rest), x)};
}

struct Rows {
  Value table;  ///< The data, with the indexed axes flattened into one.
  Value indices;
};

/// Turns each tuple of indices into a single index of the flattened axes. Each index of a tuple
/// goes through a gather, which checks its range.
Rows as_rows(const Call& call, int batch_axes) {
  const Value x = call[0];
  const Value tuples = call[1];
  require(batch_axes < tuples.rank() && tuples.shape()[-1] <= x.rank() - batch_axes,
          "its indices do not fit its data");
  if (tuples.shape()[-1] == any_dim)
    fail(Errc::unsupported, "troupe must know the last axis of its indices before a run");
  const Sizes lengths = sizes_of(x);
  Sizes batch(lengths.begin(), lengths.begin() + batch_axes);
  batch.resize(tuples.rank() - 1, 1);
  Value index = reshape_to(positions_below(product_of(batch), x), batch);
  const Index end = batch_axes + tuples.shape()[-1];
  for (Index axis = batch_axes; axis < end; ++axis) {
    const Value given = gather(tuples, call.constant(scalar(axis - batch_axes)), -1);
    index = index * lengths[axis].value(x) + gather(positions_below(lengths[axis], x), given);
  }
  Sizes rows(lengths.begin() + end, lengths.end());
  rows.insert(rows.begin(), product_of(std::span(lengths).first(end)));
  return {reshape_to(x, rows), index};
}

Results gathered_by_tuples(const Call& call) {
  const Rows rows = as_rows(call, checked_axis(call.integer("batch_dims", 0), call[0].rank()));
  return {gather(rows.table, rows.indices)};
}

Results scattered_by_tuples(const Call& call) {
  const Rows rows = as_rows(call, 0);
  return {reshape_like(scatter_as_chosen(call, rows.table, rows.indices, {}), call[0])};
}

Results one_hot_of(const Call& call) {
  const Size depth = size_from(call, call[1]);
  const Value indices =
      require_that(cast(call[0], i64), is_at_most(0, depth), "its depth is negative");
  const int axis = call.axis(-1, indices.rank() + 1);
  const Value classes = along_axis(positions_below(depth, indices), axis, indices.rank() + 1);
  const Value wrapped = where(less(indices, 0), indices + depth.value(indices), indices);
  return {gather(call[2], cast(equal(unsqueeze(wrapped, axis), classes), i64))};
}

Results top(const Call& call) {
  const int axis = call.axis(-1, call[0].rank());
  const Size count = call.has(1) ? size_from(call, call[1]) : call.integer("k", 0);
  const Value positions = top_positions(call[0], axis, count, call.integer("largest", 1) != 0);
  return {gather_elements(call[0], positions, axis), positions};
}

Results extreme_position(const Call& call) {
  const int axis = call.axis(0, call[0].rank());
  const bool takes_last = call.integer("select_last_index", 0) != 0;
  const Value x =
      takes_last ? slice(call[0], {{axis, -1, std::numeric_limits<Index>::min(), -1}}) : call[0];
  Value at = call.node.op == "ArgMax" ? argmax(x, axis, {true}) : top_positions(x, axis, 1, false);
  if (takes_last) at = (size_along(x, axis) - 1).value(x) - at;
  return {call.integer("keepdims", 1) != 0 ? at : squeeze(at, axis)};
}

Results reversed_sequences(const Call& call) {
  const Value x = call[0];
  const int time = checked_axis(call.integer("time_axis", 0), x.rank());
  const Value lengths =
      along_axis(call[1], checked_axis(call.integer("batch_axis", 1), x.rank()), x.rank());
  const Value steps = along_axis(positions_below(size_along(x, time), x), time, x.rank());
  const Value sources = where(less(steps, lengths), lengths - 1 - steps, steps);
  return {gather_elements(x, broadcast_like(sources, x), time)};
}

}  // namespace

void add_indexing(Converters& all) {
  all["ArgMax"] = all["ArgMin"] = {extreme_position, "axis keepdims select_last_index"};
  all["Gather"] = {[](const Call& call) -> Results {
                     return {gather(call[0], call[1], call.axis(0, call[0].rank()))};
                   },
                   "axis"};
  all["GatherElements"] = {gathered_elements, "axis"};
  all["GatherND"] = {gathered_by_tuples, "batch_dims"};
  all["OneHot"] = {one_hot_of, "axis", 0};
  all["ReverseSequence"] = {reversed_sequences, "batch_axis time_axis"};
  all["Scatter"] = all["ScatterElements"] = {scattered_elements, "axis reduction"};
  all["ScatterND"] = {scattered_by_tuples, "reduction"};
  all["TopK"] = {top, "axis k largest sorted"};
}

}  // namespace troupe::detail::onnx
