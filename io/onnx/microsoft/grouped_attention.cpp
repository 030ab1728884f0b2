#include "engine/graph/node.hpp"
#include "engine/ops/attention.hpp"
#include "engine/ops/row_norm.hpp"
#include "io/onnx/layout.hpp"
#include "io/onnx/microsoft/microsoft.hpp"
#include "io/onnx/ops/attention.hpp"

// GroupQueryAttention, and the RotaryEmbedding that it may do for itself.
namespace troupe::detail::onnx::microsoft {
namespace {

/// `[batch, time, heads, size]`, rotated by the rows of the caches at the `[batch, time]`
/// positions.
Value rotated_at(const Value& x, const Value& positions, const Value& cos, const Value& sin,
                 bool is_interleaved) {
  require(cos.rank() == 2 && sin.rank() == 2, "its caches of angles must be matrices");
  const Value rows = unsqueeze(positions, 2);
  return rotated_pairs(x, gather(cos, rows), gather(sin, rows), is_interleaved);
}

Value with_step_form(const Value& value, const Value& form) {
  node_of(value).graph->note_step_form(node_of(value), node_of(form));
  return value;
}

Results embed_rotary(const Call& call) {
  const Value given = call[0];
  require(given.rank() == 3 || given.rank() == 4, "its input must have 3 or 4 axes");
  require(call[1].rank() <= 2, "its position_ids must be an offset or a matrix");
  require(call[2].rank() == 2, "its caches of angles must be matrices");
  const Size rotated = 2 * size_along(call[2], 1);
  const Index partial = call.integer("rotary_embedding_dim", 0);
  Value x;
  if (given.rank() == 4) {
    x = permute(given, {0, 2, 1, 3});
  } else if (partial != 0) {
    x = split_heads(given, call.integer("num_heads", 0));
  } else {
    const Sizes lengths = sizes_of(given);
    x = reshape_to(given, {lengths[0], lengths[1], lengths[2] / rotated, rotated});
  }
  x = require_that(x, is_equal(rotated, partial != 0 ? Size(partial) : size_along(x, 3)),
                   "its caches must have an angle for each pair that it rotates");
  const Value positions = call[1].rank() == 2 ? call[1]
                                              : reshape(cast(call[1], i64), {1, 1}) +
                                                    positions_below(size_along(x, 1), x);
  const Value y = rotated_at(x, positions, call[2], call[3], call.integer("interleaved", 0) != 0);
  return {given.rank() == 4 ? permute(y, {0, 2, 1, 3}) : join_heads(y)};
}

/// One step of a decoder. Each sequence of the batch has its own length, and its keys and values
/// lie at the start of a cache that may be longer. The positions, the cache and the mask each get a
/// simpler form for a generator's steps.
class GroupedAttention {
 public:
  explicit GroupedAttention(const Call& call) : call_(call) {
    refuse_if_set(call, "sliding_window_cache");
    call.choice("k_quant_type", {"NONE"});
    call.choice("v_quant_type", {"NONE"});
    if (call.has(query_seqlens)) fail(Errc::unsupported, "troupe lacks its query_seqlens");
    require(call.has(past_key) == call.has(past_value),
            "past_key and past_value must be given together");
    split_operands();
    find_positions();
    if (call.has(q_norm_weight)) {
      q_ = normalized(q_, q_norm_weight, "q_norm_epsilon");
      k_ = normalized(k_, k_norm_weight, "k_norm_epsilon");
    }
    if (call.integer("do_rotary", 0) == 1) rotate();
    k_ = present(past_key, k_);
    v_ = present(past_value, v_);
  }

  Results results() const {
    Value mask = seen_keys();
    if (call_.has(attention_bias)) {
      require(call_[attention_bias].rank() == 4, "its attention_bias must have 4 axes");
      const Size beyond = room_ - size_along(call_[attention_bias], -1);
      mask = where(mask, pad_or_crop(call_[attention_bias], Sizes(4), {0, 0, 0, beyond}), hidden);
    }
    Value k = k_;
    Value v = v_;
    if (call_.has(head_sink) || call_.integer("smooth_softmax", 0) == 1) {
      // A sink is one more key, whose value is 0 and whose score is given.
      k = pad(k, {0, 0, 0, 0}, {0, 0, 1, 0});
      v = pad(v, {0, 0, 0, 0}, {0, 0, 1, 0});
      const Value sink = call_.has(head_sink) ? along_axis(call_[head_sink], 1, 4) : zero();
      mask = where(equal(positions_below(room_ + 1, q_), room_.value(q_)), sink,
                   pad(added(mask), {0, 0, 0, 0}, {0, 0, 0, 1}));
    }
    const double softcap = call_.real("softcap", 0);
    if (softcap <= 0 && !gives(call_, 3)) {
      const AttentionSpec spec{.q_layout = HeadLayout::time_first,
                               .result_layout = HeadLayout::time_first,
                               .scale = scale_of(call_)};
      return {join_heads(apply_attention({q_, k, v, mask}, spec)), k_, v_};
    }
    const Value q = swap_heads_and_time(q_);
    Value scores = scaled_scores(call_, q, k);
    if (softcap > 0) scores = tanh(scores / softcap) * softcap;
    scores = scores + added(mask);
    const Value weights = softmax_or_zeros(scores);
    const Value shown =
        call_.integer("qk_output", 0) == 2 ? weights : where(equal(scores, hidden), 0, scores);
    return {join_heads(swap_heads_and_time(matmul(weights, for_each_query_head(v, q)))), k_, v_,
            slice_by(shown, {{3, 0, total_}})};
  }

 private:
  enum Operand : std::uint8_t {
    query,
    key,
    value,
    past_key,
    past_value,
    seqlens_k,
    total_sequence_length,
    cos_cache,
    sin_cache,
    position_ids,
    attention_bias,
    head_sink,
    q_norm_weight = 14,
    k_norm_weight,
    query_seqlens,
  };
  static constexpr double hidden = -std::numeric_limits<double>::infinity();

  Value zero() const { return call_.full({q_.dtype(), {}}, 0); }
  /// `mask` as what is added to the scores.
  Value added(const Value& mask) const {
    return mask.dtype() == boolean ? where(mask, zero(), hidden) : mask;
  }

  void split_operands() {
    const Index heads = call_.integer("num_heads", 0);
    const Index kv_heads = call_.integer("kv_num_heads", 0);
    require(kv_heads > 0 && heads > 0 && heads < Index{1} << 32 && heads % kv_heads == 0,
            "its num_heads must be a multiple of its kv_num_heads");
    if (call_.has(key)) {
      q_ = split_heads(call_[query], heads);
      k_ = split_heads(call_[key], kv_heads);
      v_ = split_heads(call_[value], kv_heads);
      return;
    }
    const Value packed = split_heads(call_[query], heads + (2 * kv_heads));
    q_ = slice(packed, {{2, 0, heads}});
    k_ = slice(packed, {{2, heads, heads + kv_heads}});
    v_ = slice(packed, {{2, heads + kv_heads}});
  }

  void find_positions() {
    const Size queries = size_along(q_, 1);
    const Size fresh = size_along(k_, 1);
    const Size past = call_.has(past_key) ? size_along(call_[past_key], 2) : 0;
    total_ = size_from(call_, call_[total_sequence_length]);
    room_ = greater_of(total_, past);
    is_first_step_ = cast(is_equal(queries, total_).value(q_), boolean);
    const Value lengths = cast(reshape_to(call_[seqlens_k], {size_along(q_, 0), 1}), i64) + 1;
    // In the first step, a shorter sequence is padded at its end.
    const Value start = where(is_first_step_, 0, lengths - queries.value(q_));
    // A layer that shares an earlier layer's cache has no keys of its own to add.
    const Value kept = where(cast(is_equal(fresh, 0).value(q_), boolean), lengths, start);
    const Value is_wrong = maximum(maximum(less(start, 0), greater(kept, past.value(q_))),
                                   maximum(less(lengths, 0), greater(lengths, total_.value(q_))));
    lengths_ = require_that(lengths, is_equal(Size(sum(cast(is_wrong, i64))), 0),
                            "its seqlens_k do not fit its past and its total_sequence_length",
                            Errc::invalid_argument);
    const Value last = lengths - 1;
    positions_ = with_step_form(start + positions_below(queries, q_), last);

    const Value place = positions_below(room_, q_);
    const Value new_place = minimum(place - kept, fresh.value(q_)) + past.value(q_);
    sources_ = require_that(where(less(place, kept), place, new_place),
                            greater_of(is_equal(fresh, queries), is_equal(fresh, 0)),
                            "it must have a key for each query, or none");
  }

  Value normalized(const Value& x, Operand weight, const char* epsilon) const {
    return row_norm(
        x, call_[weight], {},
        {3, call_.real(epsilon, call_.real("qk_norm_epsilon", 1e-6)), /*centres=*/false});
  }

  void rotate() {
    Value positions = positions_;
    if (call_.has(position_ids)) {
      require(call_[position_ids].rank() == 2, "its position_ids must be a matrix");
      const Value ids = cast(call_[position_ids], i64);
      const Value first = slice(ids, {{0, 0, 1}, {1, 0, 1}});
      positions = with_step_form(where(is_first_step_, positions_ + first, ids), ids);
    }
    const bool is_interleaved = call_.integer("rotary_interleaved", 0) == 1;
    for (Value* x : {&q_, &k_}) {
      *x = rotated_at(*x, slice_by(positions, {{1, 0, size_along(*x, 1)}}), call_[cos_cache],
                      call_[sin_cache], is_interleaved);
    }
  }

  /// The heads-first cache after this step: each sequence's past, then `fresh`, and then zeros.
  Value present(Operand past, const Value& fresh) const {
    const Sizes lengths = sizes_of(fresh);
    Values parts{swap_heads_and_time(fresh),
                 filled(fresh, fresh.dtype(), {lengths[0], lengths[2], 1, lengths[3]}, 0)};
    if (call_.has(past)) parts.insert(parts.begin(), call_[past]);
    const Value appended = call_.has(past) ? concat({parts[0], parts[1]}, 2) : parts[0];
    const Value joined = concat(parts, 2);
    const Size heads = lengths[0] * lengths[2];
    const Size rows = size_along(joined, 2);
    const Value firsts = reshape_to(positions_below(heads, fresh), {lengths[0], lengths[2], 1});
    const Value cache = gather(reshape_to(joined, {heads * rows, lengths[3]}),
                               (firsts * rows.value(fresh)) + unsqueeze(sources_, 1));
    // The columns of a bias are for a cache that is not padded on the left.
    return call_.has(attention_bias) ? cache : with_step_form(cache, appended);
  }

  /// Where a query may see a key, as `[batch, 1, queries, room]`.
  Value seen_keys() const {
    const Value place = positions_below(room_, q_);
    const Value own = unsqueeze(positions_, 2);
    Value seen = less(place, unsqueeze(lengths_, 2));
    if (call_.integer("causal", 1) != 0) seen = minimum(seen, less_equal(place, own));
    Value in_step = call_.full({boolean, {1, 1, 1, 1}}, 1);
    if (const Index window = call_.integer("local_window_size", -1); window >= 0) {
      seen = minimum(seen, greater(place, own - window));
      const Size past = call_.has(past_key) ? size_along(call_[past_key], 2) : 0;
      in_step = along_axis(greater(positions_below(past + 1, q_), past.value(q_) - window), 3, 4);
    }
    return with_step_form(unsqueeze(seen, 1), in_step);
  }

  const Call& call_;
  Value q_;  // Time-first.
  Value k_;
  Value v_;
  Size total_;           // The length of the longest sequence after this step.
  Size room_;            // The length of the cache after this step.
  Value is_first_step_;  // A boolean scalar.
  Value lengths_;        // `[batch, 1]`: of each sequence after this step.
  Value positions_;      // `[batch, queries]`: of each query in its sequence.
  Value sources_;  // `[batch, room]`: for each row of the cache, the row that `present` copies.
};

}  // namespace

void add_grouped_attention(Converters& all) {
  all["com.microsoft.GroupQueryAttention"] = {
      [](const Call& call) { return GroupedAttention(call).results(); },
      "causal do_rotary k_norm_epsilon k_quant_type kv_cache_bit_width kv_num_heads "
      "local_window_size num_heads q_norm_epsilon qk_norm_epsilon qk_output rotary_interleaved "
      "scale sliding_window_cache smooth_softmax softcap v_quant_type",
      3};
  all["com.microsoft.RotaryEmbedding"] = {
      embed_rotary, "interleaved is_packed_batching num_heads rotary_embedding_dim scale", 1};
}

}  // namespace troupe::detail::onnx::microsoft
