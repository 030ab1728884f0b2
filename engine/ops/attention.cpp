#include "engine/ops/attention.hpp"

#include <numeric>

#include "engine/graph/node.hpp"
#include "engine/ops/attention_kernels.hpp"
#include "engine/ops/internal.hpp"
#include "engine/ops/size.hpp"
#include "engine/ops/tuple_op.hpp"

namespace troupe {
namespace detail {
namespace {

constexpr double no_weight = -std::numeric_limits<double>::infinity();

Attributes attention_attributes(const AttentionSpec& spec) {
  const auto is_time_first = [](HeadLayout layout) { return layout == HeadLayout::time_first; };
  return {
      {"time_first", std::array{is_time_first(spec.q_layout), is_time_first(spec.k_layout),
                                is_time_first(spec.v_layout), is_time_first(spec.result_layout)}},
      {"has_scale", spec.scale.has_value()},
      {"scale", spec.scale.value_or(0)},
      {"causal", spec.causal},
      {"hidden_score", spec.hidden_score},
      {"zeroed", spec.zeroed}};
}

/// 0, 1, 2 and so on, for each position along an axis of `x`.
Value positions_along(const Value& x, int axis) {
  const Size length = size_along(x, axis);
  if (!length.is_number()) return positions_below(length, x);
  // A constant works on arrays too.
  const auto count_up = [](std::span<Index> out) { std::iota(out.begin(), out.end(), 0); };
  return x.graph().constant(Tensor::generate<Index>({length.number()}, count_up));
}

/// `x`, broadcast along the batch axes to those of `result`. Where they already agree in a run,
/// this costs nothing.
Value with_batch_of(const Value& x, const Value& result) {
  Sizes wanted = sizes_of(result);
  const Sizes own = sizes_of(x);
  // A feed for either value could make lengths differ that the graph's symbols show to be equal.
  const auto is_same = [](const Size& a, const Size& b) { return a.is_number() && a == b; };
  if (std::equal(own.begin(), own.end() - 3, wanted.begin(), wanted.end() - 3, is_same)) return x;
  std::fill(wanted.end() - 3, wanted.end(), 1);
  return expand_to(x, wanted);
}

class AttentionGradient final : public FusedGradient {
 public:
  AttentionGradient(std::shared_ptr<const Builtin> forward, std::size_t operands,
                    const AttentionSpec& spec)
      : FusedGradient("attention_gradient", std::move(forward),
                      {.operands = operands, .differentiated = {0, 1, 2}}),
        spec_(spec) {}

  Kernel prepare(const KernelSetup& setup) const override {
    return attention_gradient_kernel(setup, spec_);
  }

 private:
  AttentionSpec spec_;
};

class AttentionOp final : public Builtin {
 public:
  explicit AttentionOp(const AttentionSpec& spec)
      : Builtin("attention", attention_attributes(spec)), spec_(spec) {}

  const AttentionSpec& spec() const { return spec_; }

  TensorType infer(const Operands& in) const override {
    require_floating(in[0]);
    Shape batch;
    for (std::size_t i = 0; i < 3; ++i) {
      if (in[i].dtype != in[0].dtype)
        fail(Errc::type_mismatch, "{} and {} differ in element type", in[0], in[i]);
      if (in[i].shape.rank() < 3)
        fail(Errc::shape_mismatch, "{} lacks an axis for heads, time or size", in[i]);
      batch = broadcast(batch, sub_shape(in[i].shape, 0, in[i].shape.rank() - 3));
    }
    const auto heads = [&](std::size_t i) { return in[i].shape[heads_axis(layout_of(i))]; };
    const auto time = [&](std::size_t i) { return in[i].shape[time_axis(layout_of(i))]; };
    if (!dims_agree(in[0].shape[-1], in[1].shape[-1])) {
      fail(Errc::shape_mismatch, "the queries {} and the keys {} differ in their last axis", in[0],
           in[1]);
    }
    if (!dims_agree(heads(1), heads(2)) || !dims_agree(time(1), time(2)))
      fail(Errc::shape_mismatch, "the keys {} and the values {} differ in heads or time", in[1],
           in[2]);
    if (!dims_agree(heads(0), heads(1)) && (heads(1) == 0 || heads(0) % heads(1) != 0)) {
      fail(Errc::shape_mismatch, "the {} heads of the queries {} are no multiple of the {} of {}",
           heads(0), in[0], heads(1), in[1]);
    }
    if (in.size() > 3) {
      require_mask(in[3], {in[0].dtype, {heads(0), time(0), time(1)}});
      batch = broadcast(batch, sub_shape(in[3].shape, 0, std::max(0, in[3].shape.rank() - 3)));
    }
    Lengths dims(batch);
    dims.append(std::array{heads(0), time(0), in[2].shape[-1]});
    if (spec_.result_layout == HeadLayout::time_first) std::swap(dims.end()[-3], dims.end()[-2]);
    return {in[0].dtype, Shape(dims)};
  }

  int kept_axis(SymbolicOperands in, OperandAxis from) const override {
    const int rank = std::ranges::max(in, {}, &Symbolic::rank).rank();
    const int axis = from.axis - in[from.operand].rank();
    const auto heads = [&](std::size_t i) { return in[i].shape.end()[heads_axis(layout_of(i))]; };
    if (axis < -3 || (axis == -1 && from.operand == 2)) return rank + axis;
    if (axis == heads_axis(layout_of(from.operand)) && (heads(1) == heads(0) || heads(1) == 1))
      return rank + heads_axis(spec_.result_layout);
    const bool has_queries = from.operand == 0 || from.operand == 3;
    if (axis == time_axis(layout_of(from.operand)) && has_queries && !spec_.causal)
      return rank + time_axis(spec_.result_layout);
    return -1;
  }

  void infer_symbols(SymbolicOperands in, std::span<Symbolic> out) const override {
    for (const auto axis_in : {heads_axis, time_axis})
      out[0].shape.end()[axis_in(spec_.result_layout)] = in[0].shape.end()[axis_in(spec_.q_layout)];
  }

  Kernel prepare(const KernelSetup& setup) const override { return attention_kernel(setup, spec_); }
  DeviceSupport device_support() const override { return DeviceSupport::expansion; }

  std::vector<Value> expand(const std::vector<Value>& in) const override {
    const auto swapped_if = [](HeadLayout layout, const Value& x) {
      return layout == HeadLayout::time_first ? swap_heads_and_time(x) : x;
    };
    const Value q = swapped_if(spec_.q_layout, in[0]);
    const Value k = for_each_query_head(swapped_if(spec_.k_layout, in[1]), q);
    const Value v = for_each_query_head(swapped_if(spec_.v_layout, in[2]), q);
    const Value scaled = spec_.scale ? q * *spec_.scale : q * rsqrt(count_along(q, {-1}));
    Value scores = matmul(scaled, k, {.transpose_b = true});
    const bool has_mask = in.size() > 3;
    if (has_mask)
      scores = in[3].dtype() == boolean ? where(in[3], scores, spec_.hidden_score) : scores + in[3];
    if (spec_.causal) {
      const Value is_seen =
          less_equal(positions_along(k, -2), unsqueeze(positions_along(q, -2), 1));
      scores = where(is_seen, scores, no_weight);
    }
    return {swapped_if(spec_.result_layout, matmul(weights_of(scores, has_mask), v))};
  }

  std::function<Value(std::size_t)> gradient_rule(const Backward& backward) const override {
    // The fused kernel gives no gradient for the mask, and assumes that hidden keys have no weight.
    return [this, &backward, fused = std::vector<Value>(),
            expanded = std::vector<Value>()](std::size_t operand) mutable {
      if (operand == 3 || spec_.hidden_score != no_weight) {
        if (expanded.empty())
          expanded = gradients_of_expansion(*this, backward.in, {&backward.gradient, 1});
        return expanded[operand];
      }
      if (fused.empty()) fused = fused_gradients(backward);
      return fused[operand];
    };
  }

 private:
  HeadLayout layout_of(std::size_t operand) const {
    return std::array{spec_.q_layout, spec_.k_layout, spec_.v_layout,
                      HeadLayout::heads_first}[operand];
  }

  static void require_mask(const TensorType& mask, const TensorType& scores) {
    if (mask.dtype != boolean && mask.dtype != scores.dtype)
      fail(Errc::type_mismatch, "the mask {} must be boolean or {}", mask, scores.dtype);
    for (int axis = -std::min(3, mask.shape.rank()); axis < 0; ++axis) {
      if (mask.shape[axis] == 1 || dims_agree(mask.shape[axis], scores.shape[axis])) continue;
      fail(Errc::shape_mismatch, "the mask {} does not broadcast to the heads, queries and keys {}",
           mask, scores.shape);
    }
  }

  Value weights_of(const Value& scores, bool has_mask) const {
    const Value weights = has_mask && spec_.zeroed != kernels::ZeroedRows::none
                              ? softmax_or_zeros(scores)
                              : softmax(scores);
    return spec_.zeroed == kernels::ZeroedRows::all ? where(equal(weights, weights), weights, 0)
                                                    : weights;
  }

  std::vector<Value> fused_gradients(const Backward& backward) const {
    std::vector<Arg> operands(backward.in.begin(), backward.in.end());
    for (std::size_t i = 0; i < 3; ++i) operands[i] = with_batch_of(backward.in[i], backward.out);
    operands.emplace_back(backward.gradient);
    std::vector<Value> found = make_tuple<AttentionGradient>(
        operands, std::make_shared<const AttentionOp>(spec_), backward.in.size(), spec_);
    for (std::size_t i = 0; i < 3; ++i) {
      if (&node_of(operands[i]) != &node_of(backward.in[i]))
        found[i] = sum_like(found[i], backward.in[i]);
    }
    return found;
  }

  AttentionSpec spec_;
};

}  // namespace

Value apply_attention(const std::vector<Arg>& operands, const AttentionSpec& spec) {
  return make<AttentionOp>(operands, spec);
}

const AttentionSpec* as_attention(const Op& op) {
  const auto* attention = dynamic_cast<const AttentionOp*>(&op);
  return attention != nullptr ? &attention->spec() : nullptr;
}

Value for_each_query_head(const Value& x, const Value& q) {
  const Size own = size_along(x, -3);
  const Size wanted = size_along(q, -3);
  if (own == 1 || own == wanted) return x;
  const Size group = greater_of(1, wanted / greater_of(1, own));
  return gather(x, positions_along(q, -3) / group.value(x), -3);
}

Value softmax_or_zeros(const Value& scores) {
  // A fully masked row is kept out of the softmax, whose gradient would otherwise be NaN.
  const Value seen = cast(not_equal(scores, no_weight), scores.dtype());
  const Value is_empty = equal(sum(seen, -1, {.keep_dims = true}), 0);
  return where(is_empty, 0, softmax(where(is_empty, 0, scores)));
}

Value swap_heads_and_time(const Arg& x) {
  std::vector<int> order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order.end()[-3], order.end()[-2]);
  return transpose(x, order);
}

}  // namespace detail

Value attention(const Arg& q, const Arg& k, const Arg& v, const AttentionOptions& options) {
  std::vector operands{q, k, v};
  if (options.mask) operands.emplace_back(options.mask, q.where());
  const HeadLayout layout = options.layout;
  return detail::apply_attention(operands,
                                 {layout, layout, layout, layout, options.scale, options.causal});
}

}  // namespace troupe
