#include "engine/ops/random.hpp"

#include "engine/graph/node.hpp"
#include "engine/ops/half.hpp"
#include "engine/ops/sorting.hpp"
#include "io/onnx/parameters.hpp"

// Ops that draw other numbers in each run. With a "seed", the series of runs can be repeated.

namespace troupe::detail::onnx {
namespace {

RandomKey key_for(const Call& call) {
  const Value draw = next_draw(call.graph);
  const Attribute* seed = call.find("seed");
  if (seed == nullptr) return {call.graph.impl()->seed() + node_of(draw).id, draw};
  // Dropout's seed is an integer, and the others' are floating point.
  return {seed->reals.empty() ? static_cast<std::uint64_t>(call.integer("seed", 0))
                              : std::bit_cast<std::uint64_t>(call.real("seed", 0)),
          draw};
}

/// The type of the numbers that probabilities of `dtype` are compared with.
DType drawn_type(DType dtype) { return dtype == f64 ? f64 : f32; }

Value uniform_like(const Value& x, const RandomKey& key) {
  return random_uniform_like(filled_like(x, drawn_type(x.dtype()), 0), key);
}

Results random_numbers(const Call& call) {
  const bool is_like = call.node.op.ends_with("Like");
  const DType dtype = call.dtype("dtype", is_like ? call[0].dtype() : f32);
  require(is_floating(dtype), "it draws only floating point");
  const Value like = is_like ? filled_like(call[0], dtype, 0)
                             : call.full({dtype, checked_shape(call.integers("shape"))}, 0);
  const auto moved = [](const Value& x, double factor, double offset) {
    return factor == 1 && offset == 0 ? x : x * factor + offset;
  };
  if (call.node.op.starts_with("RandomNormal"))
    return {moved(random_normal_like(like, key_for(call)), call.real("scale", 1),
                  call.real("mean", 0))};
  const double low = call.real("low", 0);
  return {moved(random_uniform_like(like, key_for(call)), call.real("high", 1) - low, low)};
}

Results bernoulli(const Call& call) {
  const Value uniform = uniform_like(call[0], key_for(call));
  return {
      cast(less(uniform, cast(call[0], uniform.dtype())), call.dtype("dtype", call[0].dtype()))};
}

Results multinomial(const Call& call) {
  const Index samples = call.integer("sample_size", 1);
  const DType dtype = call.dtype("dtype", i32);
  require(call[0].rank() == 2 && samples > 0 && (dtype == i32 || dtype == i64),
          "it takes a matrix, and gives at least one int32 or int64 for each row");
  const Size classes = size_along(call[0], 1);
  const Value logits = require_that(call[0], is_less(0, classes), "it has no class to draw");
  const Value bounds = cumsum(softmax(cast(logits, f64)), 1);
  const Value uniform =
      random_uniform_like(filled(logits, f64, {size_along(logits, 0), samples}, 0), key_for(call));
  const Value drawn = upper_bounds(bounds, uniform * slice(bounds, {{1, -1}}));
  // Only NaN can be above every bound.
  return {cast(minimum(drawn, (classes - 1).value(drawn)), dtype)};
}

Results drop_out(const Call& call) {
  const Value x = call[0];
  const Value ratio = call.has(1) ? cast(reshape(call[1], {}), drawn_type(x.dtype()))
                                  : call.full({drawn_type(x.dtype()), {}}, call.real("ratio", 0.5));
  Size drops = call.opset < 7 && call.integer("is_test", 0) == 0 ? 1 : 0;
  if (call.has(2)) drops = size_from(call, not_equal(call[2], 0));
  if (drops != 0) drops = drops * size_from(call, not_equal(ratio, 0));

  const auto kept = [&] { return Values{x, filled_like(x, boolean, 1)}; };
  Values results;
  if (drops == 0) {
    results = kept();
  } else {
    const RandomKey key = key_for(call);
    const auto dropped = [&] {
      const Size is_valid = size_from(call, minimum(greater_equal(ratio, 0), less(ratio, 1)));
      const Value checked = require_that(ratio, is_valid, "its ratio must be in [0, 1)");
      const Value mask = greater_equal(uniform_like(x, key), checked);
      return Values{where(mask, x / cast_unrounded(1 - checked, x.dtype()), 0), mask};
    };
    results = drops == 1 ? dropped() : cond(not_equal(drops.value(x), 0), dropped, kept);
  }
  return {results[0], call.opset < 10 ? cast(results[1], x.dtype()) : results[1]};
}

}  // namespace

void add_random(Converters& all) {
  all["Bernoulli"] = {bernoulli, "dtype seed", 0};
  all["Dropout"] = {drop_out, "is_test ratio seed", 1};
  all["Multinomial"] = {multinomial, "dtype sample_size seed", 0};
  all["RandomNormal"] = {random_numbers, "dtype mean scale seed shape"};
  all["RandomNormalLike"] = {random_numbers, "dtype mean scale seed", 0};
  all["RandomUniform"] = {random_numbers, "dtype high low seed shape"};
  all["RandomUniformLike"] = {random_numbers, "dtype high low seed", 0};
}

}  // namespace troupe::detail::onnx
