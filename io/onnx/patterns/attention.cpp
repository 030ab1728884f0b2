#include "engine/ops/attention.hpp"

#include "engine/ops/builtin.hpp"
#include "engine/ops/internal.hpp"
#include "engine/ops/size.hpp"
#include "io/onnx/patterns/patterns.hpp"

namespace troupe::detail::onnx {
namespace {

constexpr double minus_infinity = -std::numeric_limits<double>::infinity();

/// One step by which a model masks its scores.
struct MaskStep {
  Term mask;
  double factor = 1;  ///< What the scores are multiplied by after this step.
  /// For a `where`: the number that replaces hidden scores. Otherwise `mask` is added.
  std::optional<double> fill{};
  bool hides_where_true = false;

  Value is_seen() const { return hides_where_true ? equal(mask.value(), 0) : mask.value(); }
  Value addend(DType dtype) const {
    if (!fill) return factor == 1 ? mask.value() : mask.value() * factor;
    const Value seen = is_seen();
    return where(seen, as_value(0, seen, dtype), *fill * factor);
  }
};

/// The operand of the softmax: `scale * product`, after `steps`.
struct Scores {
  Term product;
  double scale = 1;
  std::vector<MaskStep> steps{};
};

/// An addend of `where(seen, 0, -infinity)` is a boolean mask.
MaskStep added_mask(const Term& addend, double factor) {
  for (const bool hides_where_true : {false, true}) {
    if (addend.is("where") && addend[hides_where_true ? 2 : 1].number() == 0 &&
        addend[hides_where_true ? 1 : 2].number() == minus_infinity)
      return {addend[0], factor, minus_infinity, hides_where_true};
  }
  return {addend, factor};
}

std::optional<Scores> as_scores(const Term& term, double outer_factor = 1, int most_steps = 3) {
  const auto [core, own_factor] = Scaled(term);
  const double factor = outer_factor * own_factor;
  if (core.is("matmul") && core.is_in_order()) return Scores{core, factor};
  if (most_steps == 0 || factor < 0) return {};
  std::vector<std::pair<Term, MaskStep>> readings;
  for (const auto& [rest, addend] : either_order(core, "add"))
    readings.emplace_back(rest, added_mask(addend, factor));
  if (core.is("where") && core[2].number())
    readings.emplace_back(core[1], MaskStep{core[0], factor, core[2].number(), false});
  if (core.is("where") && core[1].number())
    readings.emplace_back(core[2], MaskStep{core[0], factor, core[1].number(), true});
  for (const auto& [rest, step] : readings) {
    std::optional<Scores> scores = as_scores(rest, factor, most_steps - 1);
    if (!scores) continue;
    scores->steps.push_back(step);
    return scores;
  }
  return {};
}

/// Whether several steps can be written as one addend. A fill can be added instead, if it is so
/// large that adding a score to it changes nothing. It would not replace an earlier addend, though.
bool can_be_summed(const std::vector<MaskStep>& steps, DType dtype) {
  const double vast = dtype == f32 ? -1e38 : -1e300;
  return std::ranges::all_of(steps, [&](const MaskStep& step) {
    return !step.fill || step.fill == minus_infinity ||
           (&step == steps.data() && *step.fill * step.factor <= vast);
  });
}

/// The one mask that does what `steps` do, or null if there are none. It sets `hidden_score`.
Value joined_mask(const std::vector<MaskStep>& steps, DType dtype, AttentionSpec& spec) {
  if (steps.size() == 1 && steps[0].fill) {
    spec.hidden_score = *steps[0].fill * steps[0].factor;
    return steps[0].is_seen();
  }
  Value total;
  for (const MaskStep& step : steps) {
    if (!total) {
      total = step.addend(dtype);
    } else if (step.fill) {
      // The earlier addends may be NaN or infinite where this step hides them.
      total = where(step.is_seen(), total, *step.fill * step.factor);
    } else {
      total = total + step.addend(dtype);
    }
  }
  return total;
}

/// The `w` of `where(is_nan(w), 0, w)`.
std::optional<Term> without_nan_guard(const Term& term) {
  if (!term.is("where") || !term[0].is("not_equal") || term[1].number() != 0) return {};
  return term[0][0] == term[2] && term[0][1] == term[2] ? std::optional(term[2]) : std::nullopt;
}

/// If `x` repeats each head of another value several times in a row, that value.
std::optional<Term> before_repeating(const Term& x) {
  const Node& repeated = *reshape_sources(x.node()).back();
  const int heads = x.node_axis(-3);
  const Term broadcast(handle_of(repeated));
  if (heads < 0 || &broadcast.node() != &repeated ||
      !(broadcast.is("broadcast_to") || broadcast.is("expand")))
    return {};
  const Symbolic result = symbolic_of(x.node());
  const Symbolic to = symbolic_of(repeated);
  const Symbolic from = symbolic_of(*repeated.inputs[0]);
  if (from.rank() != to.rank()) return {};
  // The broadcast must stretch one axis, which comes just before the elements of one head.
  const auto axis =
      static_cast<int>(std::ranges::mismatch(from.shape, to.shape).in1 - from.shape.begin());
  if (axis == to.rank() || from.shape[axis] != 1 || !to.shape[axis].is_number() ||
      !std::equal(to.shape.begin() + axis + 1, to.shape.end(), from.shape.begin() + axis + 1) ||
      to.size(axis + 1, to.rank()) != result.size(heads + 1, result.rank()))
    return {};
  const std::optional<Dim> fewer = exact_quotient(result.shape[heads], to.shape[axis]);
  if (!fewer) return {};
  std::vector<Dim> wanted = result.shape;
  wanted[heads] = *fewer;
  const Node* source = reshape_source(*repeated.inputs[0], wanted);
  return source != nullptr ? std::optional(x.with_node(*source)) : std::nullopt;
}

/// `x` in whichever layout needs no transpose, if one does not.
Value in_own_layout(const Term& x, HeadLayout& layout) {
  const Term time_first = x.swapped(-3, -2);
  layout = time_first.is_in_order() ? HeadLayout::time_first : HeadLayout::heads_first;
  return (time_first.is_in_order() ? time_first : x).value();
}

/// An operand of a product, transposed if the product says so.
Term factor_of(const Term& product, std::size_t operand) {
  const Term factor(handle_of(*product.node().inputs[operand]));
  const bool is_transposed =
      product.attributes().flag(operand == 0 ? "transpose_a" : "transpose_b");
  return is_transposed ? factor.swapped(-2, -1) : factor;
}

/// `x`, with its time broadcast to `axis` of `mask`. In ONNX a mask may stretch a single query or
/// key, which the op refuses. In a run that needs no stretching, this computes nothing.
Value stretched(const Value& x, HeadLayout layout, const Value& mask, int axis) {
  Sizes sizes(3, 1);
  sizes.end()[time_axis(layout)] = size_along(mask, axis);
  return expand_to(x, sizes);
}

/// The operands of attention, as `[..., heads, time, size]`.
struct AttentionTerms {
  Term q;
  Term k;
  Term v;
  std::optional<Term> mask;

  /// Whether the mask cannot be what stretches that axis of the scores from 1 to more.
  bool mask_fits(int axis, const Dim& length) const {
    return !mask || mask->length(axis) == 1 || mask->length(axis) == length ||
           is_never_above(2, length);
  }

  /// Whether the third axis from the end follows the op's rules for heads.
  bool has_heads() const {
    return k.length(-3) == v.length(-3) && (k.length(-3) == q.length(-3) || k.length(-3) == 1) &&
           mask_fits(-3, q.length(-3));
  }

  Value apply(AttentionSpec spec) const {
    const std::optional<Term> own_k = before_repeating(k);
    const std::optional<Term> own_v = before_repeating(v);
    const bool is_grouped = own_k && own_v && own_k->length(-3) == own_v->length(-3);
    std::vector<Arg> operands{in_own_layout(q, spec.q_layout),
                              in_own_layout(is_grouped ? *own_k : k, spec.k_layout),
                              in_own_layout(is_grouped ? *own_v : v, spec.v_layout)};
    if (mask) operands.emplace_back(mask->value(), operands[0].where());
    if (!mask_fits(-2, q.length(-2)))
      operands[0] = stretched(operands[0], spec.q_layout, operands[3], -2);
    if (k.length(-2) != v.length(-2) && !mask_fits(-1, k.length(-2)))
      operands[1] = stretched(operands[1], spec.k_layout, operands[3], -1);
    return apply_attention(operands, spec);
  }
};

Term with_one_head(const Term& x) { return x.rank() < 3 ? x : Term(unsqueeze(x.value(), -3)); }

}  // namespace

Value as_scaled_dot_product(const Term& result) {
  if (!result.is("matmul") || result.rank() == Shape::max_rank) return {};
  const DType dtype = result.node().type.dtype;
  const Term guarded = factor_of(result, 0);
  const std::optional<Term> unguarded = without_nan_guard(guarded);
  const Term weights = unguarded.value_or(guarded);
  if (!weights.is("softmax") || !weights.is_in_order()) return {};
  const std::optional<Scores> scores = as_scores(weights[0]);
  if (!scores || (scores->steps.size() > 1 && !can_be_summed(scores->steps, dtype))) return {};

  const Scaled q(factor_of(scores->product, 0));
  const Scaled k(factor_of(scores->product, 1).swapped(-2, -1));
  const Term v = factor_of(result, 1);
  // A matrix for the keys or values is more likely a layer's weights, which products pack.
  if (q.term.rank() < 3 || k.term.rank() < 3 || v.rank() < 3) return {};

  AttentionSpec spec{.scale = scores->scale * q.factor * k.factor,
                     .zeroed = unguarded ? kernels::ZeroedRows::all : kernels::ZeroedRows::none};
  const Value mask = joined_mask(scores->steps, dtype, spec);
  const AttentionTerms terms{q.term, k.term, v, mask ? std::optional(Term(mask)) : std::nullopt};
  if (terms.has_heads()) return terms.apply(spec);
  // Every leading axis can serve as a batch axis, since those broadcast as a product's do.
  const AttentionTerms batched{with_one_head(q.term), with_one_head(k.term), with_one_head(v),
                               mask ? std::optional(with_one_head(*terms.mask)) : std::nullopt};
  return squeeze(batched.apply(spec), -3);
}

}  // namespace troupe::detail::onnx
