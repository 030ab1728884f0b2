#include <bit>
#include <cmath>

#include "engine/ops/size.hpp"
#include "io/onnx/ml/ml.hpp"

// Scalers, imputers and encoders. Features lie along the last axis.
namespace troupe::detail::onnx::ml {
namespace {

/// An attribute that has a number for each feature of `x`, or one for all of them.
Value per_feature(const Call& call, const char* name, const Value& x, double fallback) {
  std::vector<double> numbers = call.reals(name);
  if (numbers.empty()) numbers = {fallback};
  const Shape shape = numbers.size() == 1 ? Shape() : Shape{std::ssize(numbers)};
  return real_constant(call, numbers, x.dtype(), shape, name);
}

/// `x`, checked to have a feature for each element of `parameter`, unless that is a scalar.
/// Broadcasting would accept rows of one feature too.
Value with_features_of(const Value& x, const Value& parameter) {
  if (parameter.rank() == 0) return x;
  const Index features = parameter.shape()[0];
  return require_that(x, x.rank() == 0 ? 0 : is_equal(size_along(x, -1), features),
                      fmt::format("it takes rows of {} features", features));
}

Results scale_features(const Call& call) {
  const Value x = call[0].dtype() == f64 ? call[0] : cast(call[0], f32);
  const Value offset = per_feature(call, "offset", x, 0);
  const Value scale = per_feature(call, "scale", x, 1);
  return {cast((with_features_of(with_features_of(x, offset), scale) - offset) * scale, f32)};
}

Results normalize_rows(const Call& call) {
  const Value x = cast(call[0], f32);
  const std::string_view norm = call.choice("norm", {"MAX", "L1", "L2"});
  const Value length = norm == "MAX"  ? max(x, -1, {true})
                       : norm == "L1" ? sum(abs(x), -1, {true})
                                      : sqrt(sum(square(x), -1, {true}));
  return {x / where(equal(length, 0), 1, length)};
}

Results impute(const Call& call) {
  const Value x = call[0];
  if (is_floating(x.dtype())) {
    require(!call.reals("imputed_value_floats").empty(), "it has no floats to impute");
    const Value imputed = per_feature(call, "imputed_value_floats", x, 0);
    const double replaced = call.real("replaced_value_float", 0);
    return {where(std::isnan(replaced) ? not_equal(x, x) : equal(x, replaced), imputed,
                  with_features_of(x, imputed))};
  }
  const Dims numbers = call.integers("imputed_value_int64s");
  require(!numbers.empty(), "it has no integers to impute");
  const Value imputed =
      numbers.size() == 1 ? call.constant(scalar(numbers[0])) : call.constant(numbers);
  return {where(equal(cast(x, i64), call.integer("replaced_value_int64", 0)),
                cast(imputed, x.dtype()), with_features_of(x, imputed))};
}

Results binarize(const Call& call) {
  const Value x = call[0];
  const Value real = is_floating(x.dtype()) ? x : cast(x, f64);
  return {cast(greater(real, call.real("threshold", 0)), x.dtype())};
}

Results extract_features(const Call& call) {
  const Value x = call[0].rank() == 1 ? unsqueeze(call[0], 0) : call[0];
  return {gather(x, reshape(call[1], {any_dim}), -1)};
}

Results vectorize_features(const Call& call) {
  const Dims widths = call.integers("inputdimensions");
  Values parts = call.all();
  require(widths.size() == parts.size(), "it needs a width for each operand");
  for (std::size_t i = 0; Value & part : parts) {
    const Size width = checked_shape({widths[i++]})[0];
    const Sizes lengths = sizes_of(part.rank() < 2 ? unsqueeze(part, 0) : part);
    const Size given = product_of(std::span(lengths).subspan(1));
    const Value rows = reshape_to(cast(part, f32), {lengths[0], given});
    part = pad_by(slice_by(rows, {{1, 0, width}}), {0, 0}, {0, greater_of(0, width - given)});
  }
  return {concat(parts, 1)};
}

/// The position of each element of `x` among `keys`, or their number if it is not there. Of equal
/// keys, the last is found. This is a binary search, so that many keys take no more memory.
template <class Number>
Value position_among(const Call& call, const Value& x, const std::vector<Number>& keys) {
  const Value absent = call.constant(scalar(Index{std::ssize(keys)}));
  Value if_nan = absent;
  Dims order;
  for (Index i = 0; i < std::ssize(keys); ++i) {
    if (std::isnan(static_cast<double>(keys[i]))) {
      if_nan = call.constant(scalar(i));
    } else {
      order.push_back(i);
    }
  }
  const Value wide = cast(x, dtype_of<Number>);
  if (order.empty()) return where(equal(x, x), absent, if_nan);
  std::ranges::sort(order, {}, [&](Index i) { return std::pair(keys[i], i); });
  order.resize(std::bit_ceil(order.size()), order.back());
  const Value sorted = call.table({std::ssize(order)}, [&](Index i) { return keys[order[i]]; });
  Value found = filled_like(x, i64, 0);
  for (Index step = std::ssize(order) / 2; step > 0; step /= 2) {
    call.budget.spend_ops(12);
    const Value further = found + step;
    found = where(less_equal(gather(sorted, further), wide), further, found);
  }
  found = where(equal(gather(sorted, found), wide), gather(call.constant(order), found), absent);
  return is_floating(x.dtype()) ? where(equal(x, x), found, if_nan) : found;
}

Results encode_one_hot(const Call& call) {
  const Dims categories = call.integers("cats_int64s");
  const Index count = std::ssize(categories);
  require(count > 0, "it has no categories");
  const Value position = position_among(call, call[0], categories);
  const Value y = one_hot(position, count);
  if (call.integer("zeros", 1) != 0) return {y};
  return {require_that(y, is_equal(Size(sum(cast(equal(position, count), i64))), 0),
                       "a value is not among its categories", Errc::invalid_argument)};
}

/// The first of `names` that the node has as an attribute.
std::string_view first_given(const Call& call, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    if (call.find(name) != nullptr) return name;
  }
  fail(Errc::bad_format, "it has no {}, nor another form of them", *names.begin());
}

/// The values of a LabelEncoder, followed by its default.
Value encoded_values(const Call& call) {
  const std::string_view name =
      first_given(call, {"values_int64s", "values_floats", "values_tensor"});
  const std::vector<double> reals = call.reals(name);
  const Tensor& given = call.find(name)->tensor;
  const Value values = given ? reshape(call.constant(given), {any_dim})
                       : name == "values_floats"
                           ? real_constant(call, reals, f32, {std::ssize(reals)}, name)
                           : call.constant(call.integers(name));
  const Attribute* fallback = call.find("default_tensor");
  const Tensor last = fallback != nullptr && fallback->tensor ? fallback->tensor
                      : is_floating(values.dtype()) ? scalar(call.real("default_float", -0.0))
                                                    : scalar(call.integer("default_int64", -1));
  return concat({values, cast(reshape(call.constant(last), {1}), values.dtype())}, 0);
}

Results encode_labels(const Call& call) {
  const Value values = encoded_values(call);
  const auto look_up = [&](const auto& keys) -> Results {
    require(std::ssize(keys) + 1 == values.shape()[0], "it needs one value for each key");
    return {gather(values, position_among(call, call[0], keys))};
  };
  if (is_floating(call[0].dtype()))
    return look_up(call.reals(first_given(call, {"keys_floats", "keys_tensor"})));
  return look_up(call.integers(first_given(call, {"keys_int64s", "keys_tensor"})));
}

}  // namespace

void add_preprocessing(Converters& all) {
  all["ai.onnx.ml.ArrayFeatureExtractor"] = {extract_features, "", 0};
  all["ai.onnx.ml.Binarizer"] = {binarize, "threshold"};
  all["ai.onnx.ml.FeatureVectorizer"] = {vectorize_features, "inputdimensions"};
  all["ai.onnx.ml.Imputer"] = {
      impute,
      "imputed_value_floats imputed_value_int64s replaced_value_float replaced_value_int64"};
  all["ai.onnx.ml.LabelEncoder"] = {
      encode_labels,
      "default_float default_int64 default_string default_tensor keys_floats keys_int64s "
      "keys_tensor values_floats values_int64s values_tensor"};
  all["ai.onnx.ml.Normalizer"] = {normalize_rows, "norm"};
  all["ai.onnx.ml.OneHotEncoder"] = {encode_one_hot, "cats_int64s zeros"};
  all["ai.onnx.ml.Scaler"] = {scale_features, "offset scale"};
}

}  // namespace troupe::detail::onnx::ml
