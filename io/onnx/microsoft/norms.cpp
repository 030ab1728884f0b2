#include "engine/ops/row_norm.hpp"
#include "engine/ops/view.hpp"
#include "io/onnx/layout.hpp"
#include "io/onnx/microsoft/microsoft.hpp"

namespace troupe::detail::onnx::microsoft {
namespace {

/// A norm of the last axis. These ops have a far smaller default epsilon than the standard's.
RowNormSpec last_axis_norm(const Call& call, const Value& x, bool centres) {
  return {checked_axis(-1, x.rank()), call.real("epsilon", 1e-12), centres};
}

/// What the norm multiplies each row by.
Value inverse_deviation(const Value& x, const RowNormSpec& spec) {
  const std::vector<int> axes = axes_between(spec.axis, x.rank());
  return rsqrt((spec.centres ? variance(x, axes, {true}) : mean(square(x), axes, {true})) +
               spec.epsilon);
}

Results skip_normalized(const Call& call, bool centres) {
  // The bias is that of the product before it, so adding it first lets the two be fused.
  const Value total = plus(call[0], optional(call, centres ? 4 : 3)) + call[1];
  const RowNormSpec spec = last_axis_norm(call, total, centres);
  Results results{
      row_norm(total, call[2], centres ? optional(call, 3) : Value(), spec), {}, {}, total};
  if (gives(call, 1)) results[1] = mean(total, -1, {true}) * (centres ? 1 : 0);
  if (gives(call, 2)) results[2] = inverse_deviation(total, spec);
  return results;
}

Results simply_normalized(const Call& call) {
  const RowNormSpec spec{call.axis(-1, call[0].rank()), call.real("epsilon", 1e-5), false};
  return {row_norm(call[0], call[1], {}, spec),
          gives(call, 1) ? Item(inverse_deviation(call[0], spec)) : Item()};
}

Results embed_and_normalize(const Call& call) {
  const Value ids = call[0];
  require(ids.rank() == 2, "its input_ids must be a matrix");
  const Value positions = call.has(8) ? call[8] : positions_below(size_along(ids, 1), ids);
  Value total = gather(call[2], ids) + gather(call[3], positions);
  if (call.has(1)) total = total + gather(call[4], call[1]);
  return {row_norm(total, call[5], call[6], last_axis_norm(call, total, true)),
          call.has(7) ? sum(cast(equal(call[7], 1), i32), 1)
                      : filled(ids, i32, {size_along(ids, 0)}, 0),
          total};
}

/// GroupNorm, and SkipGroupNorm, which has more operands and a second result.
Results normalize_groups(const Call& call) {
  require(call[0].rank() == 4, "it takes images");
  const bool is_last = call.integer("channels_last", 1) != 0;
  const auto to_last = [&](const Value& x) { return is_last ? x : move_axis(x, 1, -1); };
  const auto from_last = [&](const Value& x) { return is_last ? x : move_axis(x, -1, 1); };
  Value x = plus(to_last(call[0]), optional(call, 4));
  if (call.has(3))
    x = x + (call[3].rank() == 2 ? unsqueeze(unsqueeze(call[3], 1), 1) : to_last(call[3]));

  const Index groups = call.integer("groups", 0);
  constexpr std::string_view rule = "its groups must divide the channels";
  require(groups > 0 && x.rank() == 4, rule);
  const Sizes lengths = sizes_of(x);
  const Value parts =
      reshape_to(require_that(x, is_equal(lengths[3] % groups, 0), rule),
                 {lengths[0], lengths[1] * lengths[2], groups, lengths[3] / groups});
  const Value centred = parts - mean(parts, {1, 3}, {true});
  const Value spread = mean(square(centred), {1, 3}, {true});
  const Value y =
      (reshape_like(centred * rsqrt(spread + call.real("epsilon", 1e-5)), x) * call[1]) + call[2];
  return {from_last(call.integer("activation", 0) != 0 ? silu(y) : y), from_last(x)};
}

}  // namespace

void add_norms(Converters& all) {
  all["com.microsoft.EmbedLayerNormalization"] = {embed_and_normalize, "epsilon mask_index_type",
                                                  7};
  for (const std::string_view name : {"com.microsoft.GroupNorm", "com.microsoft.SkipGroupNorm"})
    all[name] = {normalize_groups, "activation channels_last epsilon groups"};
  all["com.microsoft.SkipLayerNormalization"] = {
      [](const Call& call) { return skip_normalized(call, true); }, "epsilon"};
  all["com.microsoft.SkipSimplifiedLayerNormalization"] = {
      [](const Call& call) { return skip_normalized(call, false); }, "epsilon"};
  // ONNX Runtime puts this one in the standard's domain.
  all["SimplifiedLayerNormalization"] = {simply_normalized, "axis epsilon stash_type"};
}

}  // namespace troupe::detail::onnx::microsoft
