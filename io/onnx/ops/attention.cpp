#include "io/onnx/ops/attention.hpp"

#include <cmath>

#include "engine/ops/attention.hpp"
#include "engine/ops/internal.hpp"
#include "io/onnx/layout.hpp"

// Attention, and the ops that transformers use beside it: rotary embedding and the cache's update.

namespace troupe::detail::onnx {
namespace {

constexpr double hidden_key_score = -std::numeric_limits<double>::infinity();

/// Swaps heads and time. Two of these in a row cancel.
Value other_head_layout(const Value& x) { return permute(x, {0, 2, 1, 3}); }

/// Whether the heads-first `x` is a transpose of a time-first value.
bool was_time_first(const Value& x) { return Permuted(x).order == Order{0, 2, 1, 3}; }

/// The operands of an Attention node. They are heads-first, and the keys and values follow the
/// past ones.
class AttentionNode {
 public:
  explicit AttentionNode(const Call& call)
      : call_(call),
        q_(with_heads(0, "q_num_heads")),
        k_(with_heads(1, "kv_num_heads")),
        v_(with_heads(2, "kv_num_heads")) {
    require(call.has(4) == call.has(5), "past_key and past_value must be given together");
    require(!call.has(4) || !call.has(6), "nonpad_kv_seqlen cannot be given beside past_key");
    if (call.has(4)) {
      k_ = concat({call[4], k_}, 2);
      v_ = concat({call[5], v_}, 2);
    }
  }

  Results results() const {
    Results results{Item(), k_, v_};
    Value y;
    const double softcap = call_.real("softcap", 0);
    const std::vector<std::string>& outputs = call_.node.outputs;
    if (softcap > 0 || (outputs.size() > 3 && !outputs[3].empty())) {
      const Index wanted = call_.integer("qk_matmul_output_mode", 0);
      require(wanted >= 0 && wanted <= 3, "qk_matmul_output_mode must be from 0 to 3");
      const std::array stages = stages_of_scores(softcap);
      y = matmul(stages.back(), for_each_query_head(cast(v_, q_.dtype()), q_));
      results.emplace_back(stages.at(wanted));
    } else {
      y = fused();
    }
    results[0] = call_[0].rank() == 3 ? join_heads(other_head_layout(y)) : y;
    return results;
  }

 private:
  Value with_heads(std::size_t operand, std::string_view attribute) const {
    const Value x = call_[operand];
    require(x.rank() == call_[0].rank() && (x.rank() == 3 || x.rank() == 4),
            "its queries, keys and values must all have 3 axes, or all have 4");
    return x.rank() == 4 ? x : other_head_layout(split_heads(x, call_.integer(attribute, 0)));
  }

  bool is_causal() const { return call_.integer("is_causal", 0) != 0; }

  /// `nonpad_kv_seqlen`, along the batch axis of the scores.
  Value key_counts() const { return along_axis(call_[6], 0, 4); }

  /// Where a query may see a key by their positions alone, or null if that is everywhere.
  Value seen_by_position(bool applies_causality) const {
    const Index left = call_.integer("left_window_size", -1);
    const Index right = call_.integer("right_window_size", -1);
    require(left >= -1 && right >= -1, "the sizes of its window must be at least -1");
    if (left < 0 && right < 0 && !applies_causality && !call_.has(6)) return {};
    const Size queries = size_along(q_, 2);
    const Value keys = positions_below(size_along(k_, 2), k_);
    Value at = unsqueeze(positions_below(queries, q_), 1);
    if (call_.has(4)) at = at + size_along(call_[4], 2).value(at);
    if (call_.has(6)) at = at + (key_counts() - queries.value(at));

    Value seen;
    const auto narrow = [&](const Value& also) { seen = seen ? minimum(seen, also) : also; };
    if (applies_causality) narrow(less_equal(keys, at));
    if (left >= 0) narrow(less_equal(at, keys + std::min(left, Index{1} << 60)));
    if (right >= 0) narrow(less_equal(keys - std::min(right, Index{1} << 60), at));
    if (call_.has(6)) narrow(less(keys, key_counts()));
    return seen;
  }

  /// `attn_mask`, as booleans or in the type of the scores. Keys past its end are hidden.
  Value given_mask() const {
    const Value given = call_[3];
    require(given.rank() <= 4, "its mask has more than 4 axes");
    Value mask = given.dtype() == boolean ? given : cast(given, q_.dtype());
    if (mask.rank() == 0 || (call_.opset < 24 && mask.shape()[-1] == 1)) return mask;
    Sizes after(mask.rank());
    after.back() = size_along(k_, 2) - size_along(mask, -1);
    return pad_by(
        require_that(mask, is_at_most(0, after.back()), "its mask is longer than its keys"),
        Sizes(mask.rank()), after, mask.dtype() == boolean ? 0 : hidden_key_score);
  }

  /// All that hides keys or is added to the scores, as one mask. It is null if there is nothing.
  Value whole_mask(bool applies_causality) const {
    Value seen = seen_by_position(applies_causality);
    if (!call_.has(3)) return seen;
    Value mask = given_mask();
    if (!seen) return mask;
    return mask.dtype() == boolean ? minimum(mask, seen) : where(seen, mask, hidden_key_score);
  }

  std::optional<double> scale() const {
    return call_.find("scale") != nullptr ? std::optional(call_.real("scale", 1)) : std::nullopt;
  }

  Value fused() const {
    // The op's own causality needs no mask, but knows no earlier keys.
    AttentionSpec spec{.scale = scale(), .causal = is_causal() && !call_.has(4) && !call_.has(6)};
    const auto in_place = [](const Value& x, HeadLayout& layout) {
      if (was_time_first(x)) layout = HeadLayout::time_first;
      return was_time_first(x) ? other_head_layout(x) : x;
    };
    std::vector<Arg> operands{in_place(q_, spec.q_layout), in_place(k_, spec.k_layout),
                              in_place(cast(v_, q_.dtype()), spec.v_layout)};
    if (const Value mask = whole_mask(is_causal() && !spec.causal)) operands.emplace_back(mask);
    if (call_[0].rank() == 4) return apply_attention(operands, spec);
    spec.result_layout = HeadLayout::time_first;
    return other_head_layout(apply_attention(operands, spec));
  }

  /// The scores, then capped, then masked, and then as weights.
  std::array<Value, 4> stages_of_scores(double softcap) const {
    const Value q =
        require_that(q_, is_equal(size_along(q_, 1) % greater_of(1, size_along(k_, 1)), 0),
                     "the heads of its queries must be a multiple of those of its keys");
    const Value scaled = scale() ? q * *scale() : q * rsqrt(count_along(q, {-1}));
    const Value scores = matmul(scaled, for_each_query_head(k_, q), {.transpose_b = true});
    const Value capped = softcap > 0 ? tanh(scores / softcap) * softcap : scores;
    const Value mask = whole_mask(is_causal());
    if (!mask) return {scores, capped, capped, softmax(capped)};
    const Value masked =
        mask.dtype() == boolean ? where(mask, capped, hidden_key_score) : capped + mask;
    return {scores, capped, masked, softmax_or_zeros(masked)};
  }

  const Call& call_;
  Value q_;
  Value k_;
  Value v_;
};

Results rotary_embedded(const Call& call) {
  const Value given = call[0];
  require(given.rank() == 3 || given.rank() == 4, "its input must have 3 or 4 axes");
  const bool is_time_first = given.rank() == 3 || was_time_first(given);
  Value x = given.rank() == 3 ? split_heads(given, call.integer("num_heads", 0)) : given;
  if (given.rank() == 4 && is_time_first) x = other_head_layout(x);

  const Index partial = call.integer("rotary_embedding_dim", 0);
  const Size rotated = partial != 0 ? Size(partial) : size_along(x, -1);
  const auto angles = [&](const Value& cache) {
    const Value own = call.has(3) ? gather(cache, call[3]) : cache;
    require(own.rank() == 3, "its caches must give an angle for each batch, position and pair");
    return unsqueeze(require_that(own, is_equal(2 * size_along(own, -1), rotated),
                                  "its caches must have an angle for each pair that it rotates"),
                     is_time_first ? 2 : 1);
  };
  const Value y =
      rotated_pairs(x, angles(call[1]), angles(call[2]), call.integer("interleaved", 0) != 0);
  if (given.rank() == 3) return {join_heads(y)};
  return {is_time_first ? other_head_layout(y) : y};
}

Results cache_updated(const Call& call) {
  const Value cache = call[0];
  const int axis = call.axis(-2, cache.rank());
  require(axis > 0 && call[1].rank() == cache.rank(),
          "its axis cannot be the first, and its update must have the rank of its cache");
  const Size room = size_along(cache, axis);
  const Size count = size_along(call[1], axis);
  const Value update =
      require_that(call[1], is_at_most(count, room), "its update is longer than its cache");
  Value places = along_axis(positions_below(count, cache), axis, cache.rank());
  if (call.has(2)) places = places + along_axis(call[2], 0, cache.rank());
  if (call.choice("mode", {"linear", "circular"}) == "circular") {
    const Value period = greater_of(1, room).value(cache);
    const Value rest = places - places / period * period;
    places = where(less(rest, 0), rest + period, rest);
  }
  return {scatter(cache, broadcast_like(places, update), update,
                  {.axis = axis, .per_element = true, .allow_negative = false})};
}

}  // namespace

Value split_heads(const Value& x, Index heads) {
  constexpr std::string_view rule = "its number of heads must divide the last of 3 axes";
  require(x.rank() == 3 && heads > 0, rule);
  const Sizes lengths = sizes_of(x);
  return reshape_to(require_that(x, is_equal(lengths[2] % heads, 0), rule),
                    {lengths[0], lengths[1], heads, lengths[2] / heads});
}

Value join_heads(const Value& x) {
  const Sizes lengths = sizes_of(x);
  return reshape_to(x, {lengths[0], lengths[1], lengths[2] * lengths[3]});
}

Value rotated_pairs(const Value& x, const Value& cos, const Value& sin, bool is_interleaved) {
  const int last = x.rank() - 1;
  const Size pairs = size_along(cos, -1);
  const Size length = size_along(x, last);
  const Value whole =
      require_that(x, is_at_most(2 * pairs, length), "it rotates more elements than a head has");
  const Value part = slice_by(whole, {{last, 0, 2 * pairs}});
  Value y;
  if (!is_interleaved && part.shape()[-1] != any_dim && sin.shape()[-1] != any_dim &&
      pairs.is_number()) {
    y = rotary_embedding(part, concat({cos, cos}, -1), concat({sin, sin}, -1));
  } else {
    const Value at = positions_below(2 * pairs, x);
    const Value step = is_interleaved ? Size(1).value(x) : pairs.value(x);
    const Value pair = is_interleaved ? at / 2 : at - at / step * step;
    const Value is_first = is_interleaved ? equal(pair * 2, at) : less(at, step);
    const Value sines = gather(sin, pair, -1);
    y = part * gather(cos, pair, -1) +
        gather(part, where(is_first, at + step, at - step), -1) * where(is_first, -sines, sines);
  }
  return length == 2 * pairs ? y : concat({y, slice_by(whole, {{last, 2 * pairs}})}, last);
}

void add_attention(Converters& all) {
  all["Attention"] = {[](const Call& call) { return AttentionNode(call).results(); },
                      "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode "
                      "right_window_size scale softcap softmax_precision",
                      3};
  all["RotaryEmbedding"] = {rotary_embedded, "interleaved num_heads rotary_embedding_dim", 1};
  all["TensorScatter"] = {cache_updated, "axis mode"};
}

}  // namespace troupe::detail::onnx
