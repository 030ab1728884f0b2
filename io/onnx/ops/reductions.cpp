#include "engine/ops/cumulative.hpp"
#include "engine/ops/half.hpp"
#include "engine/ops/internal.hpp"
#include "engine/ops/view.hpp"
#include "io/onnx/layout.hpp"

namespace troupe::detail::onnx {
namespace {

/// Reduces `axes` of `x`, and leaves them with length 1.
using Reduce = Value (*)(const Value& x, const std::vector<int>& axes);

Value summed(const Value& x, const std::vector<int>& axes) { return sum(x, axes, {true}); }

Value averaged(const Value& x, const std::vector<int>& axes) {
  if (is_floating(x.dtype())) return mean(x, axes, {true});
  // Quotients and remainders are summed apart, since the sum of the elements may overflow.
  const Value wide = cast(x, i64);
  const Value count = maximum(count_along(wide, axes), 1);
  const Value quotients = wide / count;
  const Value remainders = summed(wide - quotients * count, axes);
  const Value whole = summed(quotients, axes) + remainders / count;
  const Value rest = remainders - remainders / count * count;
  // The mean must be rounded toward zero.
  const Value is_too_far = less(sign(whole) * sign(rest), 0);
  return cast(where(is_too_far, whole - sign(whole), whole), x.dtype());
}

/// For integers, the root is first estimated in f64, and then corrected. The sum of squares may
/// wrap around in i64, but its difference from the estimate's square is still right, as long as
/// that difference fits in an i64.
Value euclidean_norm(const Value& x, const std::vector<int>& axes) {
  if (is_floating(x.dtype())) return sqrt(summed(square(x), axes));
  constexpr Index correctable = Index{1} << 53;
  const Value estimate = cast(sqrt(summed(square(cast(x, f64)), axes)), i64);
  const Value squares = summed(square(cast(x, i64)), axes);
  const Value near = estimate + (squares - square(estimate)) / maximum(2 * estimate, 1);
  const Value root = near - cast(less(squares - square(near), 0), i64);
  return cast(where(less(estimate, correctable), root, estimate), x.dtype());
}

Value log_of_sum(const Value& x, const std::vector<int>& axes) {
  if (is_floating(x.dtype())) return log(summed(x, axes));
  return cast(log(cast(summed(cast(x, i64), axes), f64)), x.dtype());
}

Value largest(const Value& x, const std::vector<int>& axes) {
  return max(never_empty(x, axes, -std::numeric_limits<double>::infinity()), axes, {true});
}

Value smallest(const Value& x, const std::vector<int>& axes) {
  return min(never_empty(x, axes, std::numeric_limits<double>::infinity()), axes, {true});
}

/// For integers, the largest element is kept exact. Only the amount by which the result exceeds it
/// is computed in floating point.
Value log_of_exponentials(const Value& x, const std::vector<int>& axes) {
  const Value some = never_empty(x, axes, -std::numeric_limits<double>::infinity());
  if (is_floating(x.dtype())) return logsumexp(some, axes, {true});
  const Value wide = cast(some, i64);
  const Value top = max(wide, axes, {true});
  const Value below = wide - top;  // Positive where it has wrapped around.
  const Value gaps = where(greater(below, 0), std::numeric_limits<Index>::min(), below);
  const Value gain = logsumexp(cast(gaps, f64), axes, {true});
  const Value whole = top + cast(gain, i64);
  const Value has_fraction = not_equal(cast(cast(gain, i64), f64), gain);
  return cast(whole + cast(minimum(less(whole, 0), has_fraction), i64), x.dtype());
}

/// Multiplies every position of `axis` into the first, one after another.
Value multiplied_in_turn(const Value& x, int axis) {
  Sizes lengths = sizes_of(x);
  const Value first = filled(x, i64, {std::exchange(lengths[axis], 1)}, 0);
  return scatter(filled(x, x.dtype(), lengths, 1), first, x,
                 {.axis = axis, .merge = kernels::Binary::mul});
}

/// An axis of known length is halved again and again. The graph can follow that, where a model
/// multiplies the lengths of a shape.
Value multiplied(const Value& x, const std::vector<int>& axes) {
  Value product = never_empty(x, axes, 1);
  for (const int axis : axes) {
    if (product.shape()[axis] == any_dim) product = multiplied_in_turn(product, axis);
    while (product.shape()[axis] > 1) {
      const Index length = product.shape()[axis];
      Dims after(x.rank());
      after[axis] = length % 2;
      product = slice(product, {{axis, length / 2}}) *
                pad(slice(product, {{axis, 0, length / 2}}), Dims(x.rank()), after, 1);
    }
  }
  return product;
}

Value reduced_in_place(const Value& x, const std::vector<int>& axes, Reduce reduce) {
  const Permuted permuted(x);
  return permuted.restore(reduce(permuted.base, permuted.axes_of(axes)));
}

/// For axes that only a run knows. The result is a matrix whose rows are to be reduced. From the
/// last axis to the first, the reduced part of each, which is all of it or a length of 1, moves to
/// the columns.
Value with_reduced_columns(Value x, const Sizes& kept, const Sizes& reduced) {
  for (std::size_t axis = kept.size(); axis-- > 0;) {
    const Size outer =
        product_of(std::span(kept).first(axis + 1)) * product_of(std::span(reduced).first(axis));
    x = transpose(
        reshape_to(x, {outer, reduced[axis], product_of(std::span(kept).subspan(axis + 1)),
                       product_of(std::span(reduced).subspan(axis + 1))}),
        {0, 2, 1, 3});
  }
  return reshape_to(x, {product_of(kept), product_of(reduced)});
}

Value reduced_along(const Value& x, const AxisList& axes, bool keeps_dims, Reduce reduce) {
  if (std::optional<std::vector<int>> known = axes.known()) {
    Value result = reduced_in_place(x, *known, reduce);
    if (keeps_dims) return result;
    std::ranges::sort(*known, std::greater());
    for (const int axis : *known) result = squeeze(result, axis);
    return result;
  }
  const Sizes lengths = sizes_of(x);
  Sizes kept;
  Sizes reduced;
  for (const Size& is_reduced : axes.mask()) {
    const Size& length = lengths[kept.size()];
    kept.push_back(choose(is_reduced, 1, length));
    reduced.push_back(choose(is_reduced, length, 1));
  }
  return reshape_to(reduce(with_reduced_columns(x, kept, reduced), {1}),
                    keeps_dims ? kept : axes.remove_from(lengths));
}

Converter reduction(Reduce reduce) {
  const auto convert = [reduce](const Call& call) -> Results {
    const int rank = call[0].rank();
    const Sizes given = sizes_from(call, "axes", 1);
    const bool reduces_all = given.empty() && call.integer("noop_with_empty_axes", 0) == 0;
    return {reduced_along(call[0],
                          reduces_all ? AxisList::first(rank, rank) : AxisList(given, rank),
                          call.integer("keepdims", 1) != 0, reduce)};
  };
  return {convert, "axes keepdims noop_with_empty_axes"};
}

Converter global_pooling(Reduce reduce) {
  return {[reduce](const Call& call) -> Results {
    return {reduced_in_place(call[0], axes_between(2, call[0].rank()), reduce)};
  }};
}

Value accumulated_along(const Call& call, const Value& x, int axis) {
  const auto in_order = [&](const Value& y) {
    return call.integer("reverse", 0) == 0
               ? y
               : slice(y, {{axis, -1, std::numeric_limits<Index>::min(), -1}});
  };
  Sizes before(x.rank());
  Sizes after = before;
  before[axis] = call.integer("exclusive", 0) != 0 ? 1 : 0;
  after[axis] = 0 - before[axis];
  const bool multiplies = call.node.op == "CumProd";
  const Value y = multiplies ? cumulative_product(in_order(x), axis) : cumsum(in_order(x), axis);
  return in_order(pad_or_crop(y, before, after, multiplies ? 1 : 0));
}

/// CumSum and CumProd.
Results accumulated(const Call& call) {
  const Value x = call[0];
  const AxisList axis({size_from(call, call[1])}, x.rank());
  if (const auto known = axis.known()) return {accumulated_along(call, x, known->front())};
  const Sizes around = axis.lengths_around(sizes_of(x));
  return {reshape_like(accumulated_along(call, reshape_to(x, around), 1), x)};
}

/// Softmax, LogSoftmax and Hardmax. Before opset 13, they flatten all axes from the given one on
/// into a single axis.
Results over_classes(const Call& call) {
  const int given = call.axis(call.opset < 13 ? 1 : -1, call[0].rank());
  const bool flattens = call.opset < 13 && given + 1 < call[0].rank();
  const Permuted permuted(flattens ? flatten(call[0], given) : call[0]);
  const int axis = permuted.order[flattens ? 1 : given];
  const Value& x = permuted.base;
  Value y;
  if (call.node.op == "Hardmax") {
    y = cast(equal(argmax(x, axis, {true}),
                   along_axis(positions_below(size_along(x, axis), x), axis, x.rank())),
             x.dtype());
  } else {
    y = call.node.op == "Softmax" ? softmax(x, axis) : log_softmax(x, axis);
  }
  return {flattens ? reshape_like(permuted.restore(y), call[0]) : permuted.restore(y)};
}

Value likelihood_loss(const Call& call, const Value& log_probabilities) {
  const Value labels = cast(call[1], i64);
  const Value counts = call.find("ignore_index") != nullptr
                           ? not_equal(labels, call.integer("ignore_index", 0))
                           : filled_like(labels, boolean, 1);
  const Value classes = where(counts, labels, 0);
  const Value weights = call.has(2) ? where(counts, gather(call[2], classes), 0)
                                    : cast_unrounded(counts, log_probabilities.dtype());
  const Value picked = squeeze(gather_elements(log_probabilities, unsqueeze(classes, 1), 1), 1);
  Value losses = where(counts, -picked * weights, 0);
  const std::string_view how = call.choice("reduction", {"mean", "sum", "none"});
  if (how == "none") return losses;
  return how == "sum" ? sum(losses) : sum(losses) / sum(weights);
}

}  // namespace

void add_reductions(Converters& all) {
  using Axes = const std::vector<int>&;
  all["CumProd"] = all["CumSum"] = {accumulated, "exclusive reverse"};
  all["GlobalAveragePool"] = global_pooling(averaged);
  all["GlobalMaxPool"] = global_pooling(largest);
  all["LogCumSumExp"] = {[](const Call& call) -> Results {
                           return {cumulative_logsumexp(call[0], call.axis(0, call[0].rank()))};
                         },
                         "axis"};
  all["Hardmax"] = all["LogSoftmax"] = all["Softmax"] = {over_classes, "axis"};
  all["NegativeLogLikelihoodLoss"] = {
      [](const Call& call) -> Results { return {likelihood_loss(call, call[0])}; },
      "ignore_index reduction", 2};
  all["SoftmaxCrossEntropyLoss"] = {[](const Call& call) -> Results {
                                      const Value log_probabilities = log_softmax(call[0], 1);
                                      return {likelihood_loss(call, log_probabilities),
                                              log_probabilities};
                                    },
                                    "ignore_index reduction", 2};
  all["ReduceL1"] = reduction([](const Value& x, Axes axes) { return summed(abs(x), axes); });
  all["ReduceL2"] = reduction(euclidean_norm);
  all["ReduceLogSum"] = reduction(log_of_sum);
  all["ReduceLogSumExp"] = reduction(log_of_exponentials);
  all["ReduceMax"] = reduction(largest);
  all["ReduceMean"] = reduction(averaged);
  all["ReduceMin"] = reduction(smallest);
  all["ReduceProd"] = reduction(multiplied);
  all["ReduceSum"] = reduction(summed);
  all["ReduceSumSquare"] =
      reduction([](const Value& x, Axes axes) { return summed(square(x), axes); });
}

}  // namespace troupe::detail::onnx
