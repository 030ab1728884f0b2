#include "io/onnx/ops/attention.hpp"

#include "engine/ops/attention.hpp"
#include "engine/ops/internal.hpp"
#include "io/onnx/layout.hpp"
#include "io/onnx/microsoft/microsoft.hpp"

// Attention, which projects its own input, and MultiHeadAttention.
namespace troupe::detail::onnx::microsoft {
namespace {

/// Where a mask of one axis lets each item of the batch see a key, as `[batch, keys]`. It holds the
/// end of each item's keys, and then perhaps the start of each.
Value between_bounds(const Value& mask, const Size& batch, const Size& keys) {
  const Value bounds = cast(mask, i64);
  const Value key = positions_below(keys, mask);
  const Size length = size_along(mask, 0);
  if (length == batch) return less(key, unsqueeze(bounds, 1));
  const Size has_starts = is_equal(length, 2 * batch) * is_less(0, batch);
  const Value rows = reshape_to(
      require_that(bounds, greater_of(is_equal(length, batch), has_starts),
                   "a mask of one axis must have one or two numbers for each item of the batch"),
      {1 + has_starts, batch, 1});
  return minimum(less(key, sum(slice(rows, {{0, 0, 1}}), 0)),
                 less_equal(sum(slice(rows, {{0, 1}}), 0), key));
}

/// The attention of a node, from queries, keys and values that are split into heads.
struct MultiHead {
  /// Puts the heads-first past keys and values before the others.
  void follow(const Value& past_k, const Value& past_v) {
    past = size_along(past_k, 2);
    k = concat({past_k, heads_first(k)}, 2);
    v = concat({past_v, heads_first(v)}, 2);
    layout = HeadLayout::heads_first;
  }

  /// `x`, which is `k` or `v`.
  Value heads_first(const Value& x) const {
    return layout == HeadLayout::heads_first ? x : swap_heads_and_time(x);
  }

  /// Adds the attribute "mask_filter_value" to the scores of the keys that `mask` leaves out.
  void pad_with(const Value& mask) {
    require(mask.rank() >= 1 && mask.rank() <= 3, "its mask must have 1 to 3 axes");
    const Value seen =
        mask.rank() == 1 ? between_bounds(mask, size_along(q, 0), keys()) : greater(mask, 0);
    const auto score = [&](double value) { return call.full({q.dtype(), {}}, value); };
    const Value padding = where(seen, score(0), score(call.real("mask_filter_value", -10'000)));
    bias = plus(unsqueeze(padding.rank() == 2 ? unsqueeze(padding, 1) : padding, 1), bias);
  }

  Size keys() const { return size_along(k, time_axis(layout)); }
  bool is_causal() const { return call.integer("unidirectional", 0) != 0; }

  /// `bias`, with minus infinity for the keys that come after a query. The last query sees all
  /// keys, even if there are more of them than of queries.
  Value causal_bias() const {
    const Size queries = size_along(q, 1);
    const Value query = positions_below(queries, q);
    const Value last =
        where(equal(query, (queries - 1).value(q)), keys().value(q), query + past.value(q));
    return where(less_equal(positions_below(keys(), q), unsqueeze(last, 1)),
                 bias ? bias : call.full({q.dtype(), {}}, 0),
                 -std::numeric_limits<double>::infinity());
  }

  Value output() const {
    const bool needs_mask = is_causal() && (past != 0 || keys() != size_along(q, 1));
    std::vector<Arg> operands{q, k, v};
    if (needs_mask || bias) operands.emplace_back(needs_mask ? causal_bias() : bias);
    return join_heads(
        apply_attention(operands, {HeadLayout::time_first, layout, layout, HeadLayout::time_first,
                                   scale_of(call), is_causal() && !needs_mask}));
  }

  /// The scores before the softmax, as `[batch, heads, queries, keys]`.
  Value scores() const {
    return plus(scaled_scores(call, swap_heads_and_time(q), heads_first(k)),
                is_causal() ? causal_bias() : bias);
  }

  const Call& call;
  Value q{};  ///< Time-first.
  Value k{};
  Value v{};
  HeadLayout layout = HeadLayout::time_first;  ///< That of `k` and `v`.
  Value bias{};                                ///< Null, or what is added to the scores.
  Size past = 0;
};

Results project_and_attend(const Call& call) {
  require(call[1].rank() == 2, "its weights must be a matrix");
  // Three products need no copies to take their results apart.
  std::array qkv = split_qkv(call, call[1]);
  for (Value& part : qkv) part = matmul(call[0], part);
  if (call.has(2)) {
    for (std::size_t i = 0; const Value& bias : split_qkv(call, call[2])) {
      qkv[i] = qkv[i] + bias;
      ++i;
    }
  }
  return attend_projected(call, {qkv, optional(call, 3), optional(call, 4), optional(call, 5)});
}

/// Part number `part` of `[batch, time, heads, parts, size]`.
Value unpacked(const Value& packed, Index part, Index parts) {
  const Value checked = require_that(packed, is_equal(size_along(packed, 3), parts),
                                     "its packed operand has the wrong number of parts");
  return squeeze(slice(checked, {{3, part, part + 1}}), 3);
}

/// The queries, keys and values of a MultiHeadAttention, in any of the forms that it takes.
MultiHead heads_of(const Call& call) {
  const Index count = call.integer("num_heads", 0);
  MultiHead heads{call};
  if (call[0].rank() == 5) {
    heads.q = unpacked(call[0], 0, 3);
    heads.k = unpacked(call[0], 1, 3);
    heads.v = unpacked(call[0], 2, 3);
  } else {
    heads.q = split_heads(call[0], count);
    const int rank = call[1].rank();
    if (rank == 4) {
      require(call[2].rank() == 4, "its keys and its values must have as many axes");
      heads.layout = HeadLayout::heads_first;
    }
    heads.k = rank == 5   ? unpacked(call[1], 0, 2)
              : rank == 4 ? call[1]
                          : split_heads(call[1], count);
    heads.v = rank == 5   ? unpacked(call[1], 1, 2)
              : rank == 4 ? call[2]
                          : split_heads(call[2], count);
  }
  if (!call.has(3)) return heads;
  Size begin = 0;
  for (Value* part : {&heads.q, &heads.k, &heads.v}) {
    const Sizes shape{size_along(*part, 2), size_along(*part, 3)};
    const Size end = begin + product_of(shape);
    *part = *part + reshape_to(slice_by(call[3], {{0, begin, end}}), shape);
    begin = end;
    // Keys and values that are heads-first come from a cache, and have their bias already.
    if (heads.layout == HeadLayout::heads_first) break;
  }
  return heads;
}

Results attend_by_heads(const Call& call) {
  if (call.has(8) || call.has(9))
    fail(Errc::unsupported, "troupe lacks its past_sequence_length and cache_indirection");
  MultiHead heads = heads_of(call);
  if (call.has(6)) heads.follow(call[6], call[7]);
  heads.bias = optional(call, 5);
  if (call.has(4)) heads.pad_with(call[4]);
  return {heads.output(), heads.heads_first(heads.k), heads.heads_first(heads.v),
          gives(call, 3) ? Item(heads.scores()) : Item()};
}

}  // namespace

Value scaled_scores(const Call& call, const Value& q, const Value& k) {
  const std::optional<double> scale = scale_of(call);
  return matmul(scale ? q * *scale : q * rsqrt(count_along(q, {-1})), for_each_query_head(k, q),
                {.transpose_b = true});
}

std::array<Value, 3> split_qkv(const Call& call, const Value& packed) {
  require(packed.rank() > 0, "its projection has too few axes");
  const int axis = packed.rank() - 1;
  const Size whole = size_along(packed, axis);
  const Dims given = call.integers("qkv_hidden_sizes");
  require(given.empty() || checked_shape(given).rank() == 3, "it needs three qkv_hidden_sizes");
  const Sizes widths = given.empty() ? Sizes(3, whole / 3) : Sizes(given.begin(), given.end());
  const Size values_begin = widths[0] + widths[1];
  const Value checked =
      require_that(packed, is_equal(values_begin + widths[2], whole),
                   "its projection is not as wide as its queries, keys and values");
  return {slice_by(checked, {{axis, 0, widths[0]}}),
          slice_by(checked, {{axis, widths[0], values_begin}}),
          slice_by(checked, {{axis, values_begin}})};
}

Results attend_projected(const Call& call, const ProjectedAttention& operands) {
  refuse_if_set(call, "do_rotary");
  refuse_if_set(call, "past_present_share_buffer");
  const auto split = [&](std::size_t i) {
    return split_heads(operands.qkv[i], call.integer("num_heads", 0));
  };
  MultiHead heads{call, split(0), split(1), split(2)};
  if (const Value& past = operands.past) {
    require(past.rank() == 5, "its past must have 5 axes");
    heads.follow(squeeze(slice(past, {{0, 0, 1}}), 0), squeeze(slice(past, {{0, 1}}), 0));
  }
  heads.bias = operands.attention_bias;
  if (operands.mask_index) heads.pad_with(operands.mask_index);
  if (!gives(call, 1)) return {heads.output()};
  return {heads.output(), concat({unsqueeze(heads.heads_first(heads.k), 0),
                                  unsqueeze(heads.heads_first(heads.v), 0)},
                                 0)};
}

void add_attention(Converters& all) {
  all["com.microsoft.Attention"] = {project_and_attend, projected_attention_attributes, 3};
  all["com.microsoft.MultiHeadAttention"] = {attend_by_heads,
                                             "mask_filter_value num_heads scale unidirectional", 4};
}

}  // namespace troupe::detail::onnx::microsoft
