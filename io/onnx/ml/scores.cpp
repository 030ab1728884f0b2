#include <numbers>

#include "engine/ops/size.hpp"
#include "io/onnx/ml/ml.hpp"

namespace troupe::detail::onnx::ml {
namespace {

/// The standard's reference code and ONNX Runtime both use Winitzki's approximation of the inverse
/// error function, which is good to about three digits.
Value probit(const Value& p) {
  constexpr double a = 0.147;
  const Value x = (2 * p) - 1;
  const Value logarithm = log((1 - x) * (1 + x));
  const Value middle = (logarithm / 2) + (2 / (std::numbers::pi * a));
  const Value inverse = sqrt(maximum(sqrt(square(middle) - (logarithm / a)) - middle, 0));
  return std::numbers::sqrt2 * sign(x) * inverse;
}

}  // namespace

Value feature_rows(const Call& call, DType dtype) {
  require(call[0].rank() == 1 || call[0].rank() == 2, "it takes a row, or a matrix of rows");
  const Value rows = call[0].rank() == 1 ? unsqueeze(call[0], 0) : call[0];
  return rows.dtype() == dtype ? rows : cast(rows, dtype);
}

Value real_constant(const Call& call, std::span<const double> elements, DType dtype,
                    const Shape& shape, std::string_view what) {
  if (std::ssize(elements) != shape.size())
    fail(Errc::bad_format, "its {} has {} numbers, and needs {}", what, elements.size(), shape);
  if (dtype == f64) return call.table(shape, [&](Index i) { return elements[i]; });
  const Value narrow = call.table(shape, [&](Index i) { return static_cast<float>(elements[i]); });
  return dtype == f32 ? narrow : cast(narrow, dtype);
}

Value real_matrix(const Call& call, std::string_view name, DType dtype, Index rows) {
  const std::vector<double> elements = call.reals(name);
  if (rows < 1 || elements.empty() || std::ssize(elements) % rows != 0)
    fail(Errc::bad_format, "its {} has {} numbers, for {} rows", name, elements.size(), rows);
  return real_constant(call, elements, dtype, {rows, std::ssize(elements) / rows}, name);
}

Transform transform_of(const Call& call) {
  const std::initializer_list<std::string_view> names{"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO",
                                                      "PROBIT"};
  return static_cast<Transform>(std::ranges::find(names, call.choice("post_transform", names)) -
                                names.begin());
}

Value transformed(const Value& scores, Transform transform) {
  switch (transform) {
    case Transform::none: break;
    case Transform::softmax: return softmax(scores);
    case Transform::logistic: return sigmoid(scores);
    case Transform::softmax_zero:
      return softmax(
          where(less_equal(abs(scores), 1e-7), -std::numeric_limits<double>::infinity(), scores));
    case Transform::probit: return probit(scores);
  }
  return scores;
}

Dims class_labels(const Call& call) {
  Dims labels = call.integers("classlabels_int64s", call.integers("classlabels_ints"));
  if (labels.empty()) fail(Errc::bad_format, "it has no class labels");
  return labels;
}

Value labelled(const Call& call, const Value& classes) {
  const Dims labels = class_labels(call);
  const bool are_positions = std::ranges::all_of(
      labels, [&](const Index& label) { return label == &label - labels.data(); });
  return are_positions ? classes : gather(call.constant(labels), classes);
}

Results binary_results(const Call& call, const Value& score, bool is_margin, double boundary) {
  const Value label = labelled(call, cast(greater(squeeze(score, 1), boundary), i64));
  const Value both = concat({is_margin ? -score : 1 - score, score}, 1);
  // ONNX Runtime takes no softmax of a single score.
  const Transform transform = transform_of(call);
  const bool applies = transform == Transform::logistic || transform == Transform::probit;
  return {label, applies ? transformed(both, transform) : both};
}

Value squared_distances(const Value& a, const Value& b) {
  // Rows that are close together but far from 0 would cancel to nothing but rounding in f32.
  const Value wide_a = cast(a, f64);
  const Value wide_b = cast(b, f64);
  return maximum(matmul(wide_a, wide_b * -2, {.transpose_b = true}) + sum(square(wide_b), 1) +
                     sum(square(wide_a), 1, {.keep_dims = true}),
                 0);
}

}  // namespace troupe::detail::onnx::ml
