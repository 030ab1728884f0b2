#include "engine/ops/selection.hpp"

#include "io/onnx/parameters.hpp"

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

}  // namespace

void add_selection(Converters& all) {
  all["Compress"] = {compressed, "axis", 1};
  all["NonMaxSuppression"] = {suppress_overlaps, "center_point_box", 0};
  all["NonZero"] = {nonzero, "", 0};
}

}  // namespace troupe::detail::onnx
