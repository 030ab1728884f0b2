#include "io/onnx/ml/ml.hpp"

namespace troupe::detail::onnx::ml {
namespace {

Value linear_scores(const Call& call, Index targets) {
  const Value products =
      matmul(feature_rows(call, f32), real_matrix(call, "coefficients", f32, targets),
             {.transpose_b = true});
  const std::vector<double> intercepts = call.reals("intercepts");
  return intercepts.empty()
             ? products
             : products + real_constant(call, intercepts, f32, {targets}, "intercepts");
}

Results classify_linearly(const Call& call) {
  const Index classes = std::ssize(class_labels(call));
  if (classes == 2 && call.reals("intercepts").size() == 1)
    return binary_results(call, linear_scores(call, 1), transform_of(call) == Transform::logistic,
                          0);
  const Value scores = linear_scores(call, classes);
  return {labelled(call, argmax(scores, 1)), transformed(scores, transform_of(call))};
}

Results regress_linearly(const Call& call) {
  return {transformed(linear_scores(call, call.integer("targets", 1)), transform_of(call))};
}

}  // namespace

void add_linear(Converters& all) {
  all["ai.onnx.ml.LinearClassifier"] = {
      classify_linearly, "classlabels_ints coefficients intercepts multi_class post_transform"};
  all["ai.onnx.ml.LinearRegressor"] = {regress_linearly,
                                       "coefficients intercepts post_transform targets"};
  all["ai.onnx.ml.ZipMap"] = {[](const Call& call) -> Results { return {call[0]}; },
                              "classlabels_int64s classlabels_strings"};
}

}  // namespace troupe::detail::onnx::ml
