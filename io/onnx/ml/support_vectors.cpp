#include "engine/ops/pairwise_coupling.hpp"
#include "io/onnx/ml/ml.hpp"

// Support vector machines. They compute in f64, because a score is a sum of large terms that nearly
// cancel.
namespace troupe::detail::onnx::ml {
namespace {

/// The kernel function of each row and each of the `count` support vectors.
Value kernel_values(const Call& call, Index count) {
  const Value x = feature_rows(call, f64);
  const Value vectors = real_matrix(call, "support_vectors", f64, count);
  const std::string_view kind = call.choice("kernel_type", {"LINEAR", "POLY", "RBF", "SIGMOID"});
  std::vector<double> parameters = call.reals("kernel_params");
  parameters.resize(3);
  const double gamma = parameters[0];
  if (kind == "RBF") return exp(squared_distances(x, vectors) * -gamma);
  Value products = matmul(x, vectors, {.transpose_b = true});
  if (kind == "LINEAR") return products;
  const Value shifted = (products * gamma) + parameters[1];
  return kind == "POLY" ? pow(shifted, parameters[2]) : tanh(shifted);
}

/// The scores of a model with no support vectors, which is linear.
Value primal_scores(const Call& call, Index targets) {
  const std::vector<double> rho = call.reals("rho");
  if (rho.empty()) fail(Errc::bad_format, "it has no rho");
  return matmul(feature_rows(call, f64), real_matrix(call, "coefficients", f64, targets),
                {.transpose_b = true}) +
         rho[0];
}

/// The classifiers of one class against another, in the order (0, 1), (0, 2), ..., (1, 2), ...
/// Each class has a *side* for each other class, and the sides are in the order of both classes.
struct ClassPairs {
  explicit ClassPairs(Index classes) : pair_of_side(classes * (classes - 1)) {
    for (Index i = 0; i < classes; ++i) {
      for (Index j = i + 1; j < classes; ++j) {
        first_sides.push_back((i * (classes - 1)) + j - 1);
        second_sides.push_back((j * (classes - 1)) + i);
        pair_of_side[first_sides.back()] = std::ssize(first_sides) - 1;
        pair_of_side[second_sides.back()] = std::ssize(first_sides) - 1;
      }
    }
  }

  Dims first_sides;
  Dims second_sides;
  Dims pair_of_side;
};

/// What each class's support vectors add to the score of each of its sides.
Value side_scores(const Call& call, const Dims& counts) {
  Index total = 0;
  for (const Index count : counts) {
    if (count < 0 || count > Index{1} << 32)
      fail(Errc::bad_format, "a class has {} vectors", count);
    total += count;
  }
  const Value kernel = kernel_values(call, total);
  const Value coefficients = real_constant(call, call.reals("coefficients"), f64,
                                           {std::ssize(counts) - 1, total}, "coefficients");
  call.budget.spend_ops(10 * std::ssize(counts));
  Values parts;
  for (Index begin = 0; const Index count : counts) {
    const Slice own{1, begin, begin + count};
    parts.push_back(
        matmul(slice(kernel, {own}), slice(coefficients, {own}), {.transpose_b = true}));
    begin += count;
  }
  return concat(parts, 1);
}

/// The class that wins the most of its pairs. A pair's first class wins if the score is positive.
Value elected(const Call& call, const Value& scores, Index classes, const ClassPairs& pairs) {
  const Value is_first = call.table({classes, classes - 1}, [&](Index side) {
    return pairs.first_sides[pairs.pair_of_side[side]] == side;
  });
  const Value by_side =
      gather(greater(scores, 0), reshape(call.constant(pairs.pair_of_side), is_first.shape()), 1);
  return argmax(sum(cast(equal(by_side, is_first), f32), 2), 1);
}

Results classify_by_vectors(const Call& call) {
  const Index classes = std::ssize(class_labels(call));
  const Dims counts = call.integers("vectors_per_class");
  const Transform transform = transform_of(call);
  if (std::ranges::all_of(counts, [](Index count) { return count == 0; })) {
    const Value scores = cast(primal_scores(call, classes), f32);
    return {labelled(call, argmax(scores, 1)), transformed(scores, transform)};
  }
  if (classes < 2 || std::ssize(counts) != classes)
    fail(Errc::bad_format, "it has {} classes, and vectors for {}", classes, counts.size());
  const auto for_each_pair = [&](const char* name) {
    return real_constant(call, call.reals(name), f64, {classes * (classes - 1) / 2}, name);
  };
  const Value rho = for_each_pair("rho");
  const ClassPairs pairs(classes);
  const Value sides = side_scores(call, counts);
  const Value wide = gather(sides, call.constant(pairs.first_sides), 1) +
                     gather(sides, call.constant(pairs.second_sides), 1) + rho;
  Value scores = cast(wide, f32);
  if (!call.reals("prob_a").empty()) {
    const Value wins = sigmoid(-((wide * for_each_pair("prob_a")) + for_each_pair("prob_b")));
    scores = couple_pairwise(cast(wins, f32), classes);
  } else if (classes == 2) {
    scores = concat({-scores, scores}, 1);
  }
  return {labelled(call, elected(call, wide, classes, pairs)), transformed(scores, transform)};
}

Results regress_by_vectors(const Call& call) {
  const Index count = call.integer("n_supports", 0);
  const Value wide = count == 0 ? primal_scores(call, 1)
                                : matmul(kernel_values(call, count),
                                         real_constant(call, call.reals("coefficients"), f64,
                                                       {count, 1}, "coefficients")) +
                                      real_constant(call, call.reals("rho"), f64, {1}, "rho");
  if (call.integer("one_class", 0) != 0) return {where(greater(wide, 0), 1, -1)};
  return {transformed(cast(wide, f32), transform_of(call))};
}

}  // namespace

void add_support_vectors(Converters& all) {
  all["ai.onnx.ml.SVMClassifier"] = {
      classify_by_vectors,
      "classlabels_ints coefficients kernel_params kernel_type post_transform prob_a prob_b rho "
      "support_vectors vectors_per_class"};
  all["ai.onnx.ml.SVMRegressor"] = {regress_by_vectors,
                                    "coefficients kernel_params kernel_type n_supports one_class "
                                    "post_transform rho support_vectors"};
}

}  // namespace troupe::detail::onnx::ml
