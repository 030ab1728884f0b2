#pragma once

#include "io/onnx/call.hpp"

// The ops of the domain ai.onnx.ml, which scikit-learn, XGBoost and LightGBM are exported to. They
// hold their weights in attributes.
namespace troupe::detail::onnx::ml {

// `add_NAME` registers the converters of ml/NAME.cpp.
void add_linear(Converters& all);
void add_preprocessing(Converters& all);
void add_support_vectors(Converters& all);
void add_trees(Converters& all);

/// Rewrites the outputs of a classifier that are not tensors of numbers. The probabilities of a
/// ZipMap become a tensor. Labels that are strings become the positions of their classes, and the
/// strings go into the model's metadata. Any other `string_lists` are added to `missing`.
void make_outputs_numeric(ModelProto& model, MissingFeatures& missing);

// What the converters share, from scores.cpp.

/// The first operand as `[rows, features]` of that type. A vector is one row.
Value feature_rows(const Call& call, DType dtype);
/// A constant of that type and shape. Throws if the number of `elements` does not fit, and names
/// them as `what`.
Value real_constant(const Call& call, std::span<const double> elements, DType dtype,
                    const Shape& shape, std::string_view what);
/// The attribute `name` as a matrix with that many rows.
Value real_matrix(const Call& call, std::string_view name, DType dtype, Index rows);

/// In the order of TreeEnsemble's numbers for them.
enum class Transform : std::uint8_t { none, softmax, logistic, softmax_zero, probit };

/// The text attribute "post_transform".
Transform transform_of(const Call& call);
Value transformed(const Value& scores, Transform transform);

/// The labels of a classifier's classes, of which there is at least one.
Dims class_labels(const Call& call);
/// The label of each of the i64 `classes`.
Value labelled(const Call& call, const Value& classes);
/// The labels and the `[rows, 2]` scores of a classifier that has just one `score`, `[rows, 1]`,
/// for its second class. The first class gets `-score` if that is a margin, and otherwise `1 -
/// score`. The second class is chosen where the score is above `boundary`.
Results binary_results(const Call& call, const Value& score, bool is_margin, double boundary);

/// The f64 `[m, n]` squared distances between the rows of `a` and those of `b`.
Value squared_distances(const Value& a, const Value& b);

}  // namespace troupe::detail::onnx::ml
