#include <troupe/rl/normalizer.hpp>

#include <troupe/init.hpp>
#include <troupe/ops.hpp>

#include "engine/ops/view.hpp"
#include "engine/rl/checks.hpp"
#include "engine/tensor/shapes.hpp"

namespace troupe::rl {

using namespace detail;

namespace {

/// `observations` as f64, in the name scope of `sums`. Throws if the rows have the wrong shape.
Value rows_for(const Variable& sums, const Arg& observations) {
  const Shape wanted = with_dim(sums.shape(), 0, any_dim);
  if (!wanted.is_compatible(observations.shape())) {
    fail(Errc::shape_mismatch, "\"{}\" takes rows of {}, not {}", sums.name(),
         sub_shape(sums.shape(), 1, sums.rank()), observations.type());
  }
  Value rows = cast(sums.graph().enter(observations), f64);
  if (sub_shape(rows.shape(), 1, rows.rank()).is_known()) return rows;
  return require_same_shape("normalizer", reshape(rows, wanted), rows);
}

}  // namespace

Normalizer::Normalizer(const Graph& scope, const Shape& shape, double limit)
    : sums(scope.variable("sums", {f64, with_rows(3, shape)}, init::constant(0),
                          {.trainable = false})),
      limit_(limit) {
  require_positive("a normalizer's limit", limit);
}

Value Normalizer::operator()(const Arg& observations) const {
  return standardize(observations, true);
}

Value Normalizer::scale(const Arg& observations) const { return standardize(observations, false); }

Value Normalizer::standardize(const Arg& observations, bool centers) const {
  const auto row = [](const Value& of, int i) { return slice(of, {{.begin = i, .end = i + 1}}); };
  const Value count = row(sums, 0);
  const Value means = sums / maximum(count, 1);
  const Value spread = where(greater(count, 0), relu(row(means, 2) - square(row(means, 1))), 1);
  const Value rows = rows_for(sums, observations);
  const Value scaled = (centers ? rows - row(means, 1) : rows) * rsqrt(spread + 1e-8);
  return clip(cast(scaled, f32), -limit_, limit_);
}

Value Normalizer::update(const Arg& observations) const {
  const Value x = rows_for(sums, observations);
  const auto total = [](const Value& rows) { return sum(rows, 0, {.keep_dims = true}); };
  return assign_add(sums, concat({total(full_like(x, 1)), total(x), total(square(x))}, 0));
}

}  // namespace troupe::rl
