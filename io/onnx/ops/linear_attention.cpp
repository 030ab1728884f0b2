#include "engine/ops/view.hpp"
#include "io/onnx/layout.hpp"
#include "io/onnx/ops/attention.hpp"

// The layers of linear-attention and state-space models, which carry a state of a fixed size from
// one call to the next.

namespace troupe::detail::onnx {
namespace {

/// The f32 `[batch, time, heads * size]` operand as `[time, batch, heads, size]`.
Value steps_of_heads(const Call& call, std::size_t operand, Index heads) {
  const Value x = split_heads(cast(call[operand], f32), heads);
  const auto agrees = [&](int axis) {
    return is_equal(size_along(x, axis), size_along(call[0], axis));
  };
  return move_axis(require_that(x, agrees(0) * agrees(1), "its operands differ in batch or time"),
                   1, 0);
}

/// `beta`, which has a rate for each head or one for all, as `[time, batch, heads or 1, 1]`.
Value update_rates(const Call& call, Index heads) {
  const Value rates = steps_of_heads(call, 5, 1);
  const Size count = size_along(rates, 3);
  return move_axis(require_that(rates, greater_of(is_equal(count, 1), is_equal(count, heads)),
                                "beta must have a rate for each head, or one for all"),
                   3, 2);
}

Results linear_attention(const Call& call) {
  const std::string_view rule =
      call.choice("update_rule", {"gated_delta", "delta", "gated", "linear"});
  require(call.has(4) == rule.starts_with("gated") && call.has(5) == rule.ends_with("delta"),
          "decay and beta must be given if its update_rule uses them, and only then");
  const Index q_heads = call.integer("q_num_heads", 0);
  const Index k_heads = call.integer("kv_num_heads", 0);
  const Index v_heads = call.integer("v_num_heads", 0);
  require(k_heads > 0 && q_heads % k_heads == 0 && v_heads >= 0 && v_heads % k_heads == 0 &&
              (v_heads == 0 || q_heads == k_heads),
          "its numbers of heads do not fit together");
  const Index heads = v_heads > 0 ? v_heads : k_heads;
  Value q = steps_of_heads(call, 0, q_heads);
  Value k = steps_of_heads(call, 1, k_heads);
  const Value v = steps_of_heads(call, 2, heads);
  if (heads != k_heads) {
    const Value sources = positions_below(heads, k) / (heads / k_heads);
    q = gather(q, sources, 2);
    k = gather(k, sources, 2);
  }
  const Size time = size_along(q, 0);
  const Size batch = size_along(q, 1);
  const Size k_size = size_along(k, 3);
  const Size v_size = size_along(v, 3);
  const double scale = call.real("scale", 0);
  q = scale != 0 ? q * scale : q * rsqrt(cast(k_size.value(q), f32));

  // The state is `[batch, heads, k_size, v_size]`, and each step's operands are rows beside it.
  const Index group = q_heads / k_heads;
  Values sequences{reshape_to(q, {time, batch, heads, group, k_size}), unsqueeze(k, 3),
                   unsqueeze(v, 3)};
  if (call.has(4)) {
    const Value decay = steps_of_heads(call, 4, heads);
    const Size count = size_along(decay, 3);
    sequences.push_back(unsqueeze(
        exp(require_that(decay, greater_of(is_equal(count, 1), is_equal(count, k_size)),
                         "decay must have a number for each head, or for each element of a key")),
        4));
  }
  if (call.has(5)) sequences.push_back(unsqueeze(update_rates(call, heads), 4));
  Value initial = filled(q, f32, {batch, heads, k_size, v_size}, 0);
  if (call.has(3)) initial = require_same_shape("past_state", cast(call[3], f32), initial);

  const bool keeps_states = call.node.outputs.size() > 2 && !call.node.outputs[2].empty();
  const auto step = [&](const Values& before, const Values& rows) {
    const Value decayed = call.has(4) ? before[0] * rows[3] : before[0];
    const Value written =
        call.has(5) ? rows.back() * (rows[2] - matmul(rows[1], decayed)) : rows[2];
    const Value state = decayed + move_axis(rows[1], 2, 3) * written;
    Scanned after{{state}, {matmul(rows[0], state)}};
    if (keeps_states) after.outputs.push_back(state);
    return after;
  };
  const Scanned scanned = scan(step, {initial}, sequences);
  const DType state_type = call[call.has(3) ? 3 : 0].dtype();
  const Value y =
      reshape_to(move_axis(scanned.outputs[0], 0, 1), {batch, time, v_size * heads * group});
  Results results{cast(y, call[0].dtype()), cast(scanned.state[0], state_type)};
  if (keeps_states) results.emplace_back(cast(move_axis(scanned.outputs[1], 0, 1), state_type));
  return results;
}

// The window is a few taps long, so each tap is one product of all positions.
Results causal_convolution(const Call& call) {
  const Value x = call[0];
  const Index dilation = call.integer("dilation", 1);
  require(x.rank() == 3 && call[1].rank() == 3 && call[1].shape()[2] != 0 && dilation > 0,
          "its input and its weights must have 3 axes, and its window and dilation cannot be 0");
  const Index taps = call[1].shape()[2];
  if (taps == any_dim)
    fail(Errc::unsupported, "troupe must know the size of its window before a run");
  const Sizes lengths = sizes_of(x);
  const Size history = Size(taps - 1) * dilation;
  const auto shaped = [&](std::string_view name, const Value& given, const Sizes& sizes) {
    return require_same_shape(name, given, filled(x, x.dtype(), sizes, 0));
  };
  const Value weights = squeeze(shaped("weight", call[1], {lengths[1], 1, taps}), 1);
  const Value whole =
      call.has(3) ? concat({shaped("past_state", call[3], {lengths[0], lengths[1], history}), x}, 2)
                  : pad_by(x, {0, 0, history}, Sizes(3));
  call.budget.spend_ops(10 * taps);
  Value y = call.has(2) ? unsqueeze(shaped("bias", call[2], {lengths[1]}), 1) : Value();
  for (Index tap = 0; tap < taps; ++tap) {
    const Value term = slice_by(whole, {{2, tap * dilation, lengths[2] + (tap * dilation)}}) *
                       slice(weights, {{1, tap, tap + 1}});
    y = y ? term + y : term;
  }
  if (call.choice("activation", {"none", "silu", "swish"}) != "none") y = silu(y);
  return {y, slice_by(whole, {{2, lengths[2]}})};
}

}  // namespace

void add_linear_attention(Converters& all) {
  all["CausalConvWithState"] = {causal_convolution, "activation dilation", 3};
  all["LinearAttention"] = {linear_attention,
                            "chunk_size kv_num_heads q_num_heads scale update_rule v_num_heads"};
}

}  // namespace troupe::detail::onnx
