#include "io/onnx/layout.hpp"

namespace troupe::detail::onnx {
namespace {

/// Reduces `axes` of `x`, and leaves them with length 1.
using Reduce = Value (*)(const Value& x, const std::vector<int>& axes);

Value summed(const Value& x, const std::vector<int>& axes) { return sum(x, axes, {true}); }

Value averaged(const Value& x, const std::vector<int>& axes) {
  if (is_floating(x.dtype())) return mean(x, axes, {true});
  Index count = 1;
  for (const int axis : axes) count *= std::max<Index>(1, x.shape()[axis]);
  // Quotients and remainders are summed apart, since the sum of the elements may overflow.
  const Value wide = cast(x, i64);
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

/// Pads each empty axis among `axes` with one `neutral` element, which is what ONNX defines as the
/// reduction of an empty axis.
Value never_empty(const Value& x, const std::vector<int>& axes, double neutral) {
  Dims after(x.rank());
  for (const int axis : axes) after[axis] = x.shape()[axis] == 0 ? 1 : 0;
  if (x.shape().size() > 0) return x;
  return pad(x, Dims(x.rank()), after, x.dtype() == boolean ? std::max(0., neutral) : neutral);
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

Value multiplied(const Value& x, const std::vector<int>& axes) {
  Value product = never_empty(x, axes, 1);
  for (const int axis : axes) {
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

Converter reduction(Reduce reduce) {
  const auto convert = [reduce](const Call& call) -> Results {
    std::vector<int> axes = checked_axes(call.integers("axes", 1), call[0].rank());
    if (axes.empty() && call.integer("noop_with_empty_axes", 0) == 0)
      axes = axes_between(0, call[0].rank());
    Value result = reduced_in_place(call[0], axes, reduce);
    std::ranges::sort(axes, std::greater());
    if (call.integer("keepdims", 1) != 0) return {result};
    for (const int axis : axes) result = squeeze(result, axis);
    return {result};
  };
  return {convert, "axes keepdims noop_with_empty_axes"};
}

Converter global_pooling(Reduce reduce) {
  return {[reduce](const Call& call) -> Results {
    return {reduced_in_place(call[0], axes_between(2, call[0].rank()), reduce)};
  }};
}

Results running_sum(const Call& call) {
  const int axis = checked_axis(call.integer(1), call[0].rank());
  const auto in_order = [&](const Value& x) {
    return call.integer("reverse", 0) == 0
               ? x
               : slice(x, {{axis, -1, std::numeric_limits<Index>::min(), -1}});
  };
  Dims before(call[0].rank());
  Dims after = before;
  before[axis] = call.integer("exclusive", 0) != 0 ? 1 : 0;
  after[axis] = -before[axis];
  return {in_order(pad_or_crop(cumsum(in_order(call[0]), axis), before, after))};
}

/// Softmax, LogSoftmax and Hardmax. Before opset 13, they flatten all axes from the given one on
/// into a single axis.
Results over_classes(const Call& call) {
  const bool flattens = call.opset < 13;
  const int given = call.axis(flattens ? 1 : -1, call[0].rank());
  const Permuted permuted(flattens ? flatten(call[0], given) : call[0]);
  const int axis = permuted.order[flattens ? 1 : given];
  const Value& x = permuted.base;
  Value y;
  if (call.node.op == "Hardmax") {
    y = cast(equal(argmax(x, axis, {true}),
                   along_axis(call.positions({x.shape()[axis]}), axis, x.rank())),
             x.dtype());
  } else {
    y = call.node.op == "Softmax" ? softmax(x, axis) : log_softmax(x, axis);
  }
  return {flattens ? reshape(permuted.restore(y), call[0].shape()) : permuted.restore(y)};
}

Value likelihood_loss(const Call& call, const Value& log_probabilities) {
  const Value labels = cast(call[1], i64);
  const Value counts = call.find("ignore_index") != nullptr
                           ? not_equal(labels, call.integer("ignore_index", 0))
                           : call.full({boolean, labels.shape()}, 1);
  const Value classes = where(counts, labels, 0);
  const Value weights = call.has(2) ? where(counts, gather(call[2], classes), 0)
                                    : cast(counts, log_probabilities.dtype());
  const Value picked = squeeze(gather_elements(log_probabilities, unsqueeze(classes, 1), 1), 1);
  Value losses = where(counts, -picked * weights, 0);
  const std::string_view how = call.choice("reduction", {"mean", "sum", "none"});
  if (how == "none") return losses;
  return how == "sum" ? sum(losses) : sum(losses) / sum(weights);
}

}  // namespace

void add_reductions(Converters& all) {
  using Axes = const std::vector<int>&;
  all["CumSum"] = {running_sum, "exclusive reverse"};
  all["GlobalAveragePool"] = global_pooling(averaged);
  all["GlobalMaxPool"] = global_pooling(largest);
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
