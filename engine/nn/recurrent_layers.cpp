#include <cmath>

#include <troupe/nn.hpp>
#include <troupe/ops.hpp>

#include "engine/tensor/fail.hpp"

namespace troupe::nn {
namespace {

/// A variable of a recurrent layer, with PyTorch's first contents.
Variable recurrent_variable(const Graph& scope, std::string_view name, std::int64_t units,
                            const Shape& shape) {
  if (units < 1)
    detail::fail(Errc::invalid_argument, "a recurrent layer needs a unit, but has {}", units);
  const double limit = 1 / std::sqrt(static_cast<double>(units));
  return scope.variable(name, {f32, shape}, init::uniform(-limit, limit));
}

Arg project(const Arg& x, const Variable& weights, const Variable& bias) {
  return {matmul(bias.graph().enter(x), weights) + bias, x.where()};
}

}  // namespace

Lstm::Lstm(const Graph& scope, std::int64_t inputs, std::int64_t units)
    : input_weights(recurrent_variable(scope, "input_weights", units, {inputs, 4 * units})),
      recurrent_weights(recurrent_variable(scope, "recurrent_weights", units, {units, 4 * units})),
      bias(recurrent_variable(scope, "bias", units, {4 * units})) {}

RecurrentResult Lstm::operator()(const Arg& x, const RecurrentOptions& options) const {
  return lstm(project(x, input_weights, bias), recurrent_weights, options);
}

Gru::Gru(const Graph& scope, std::int64_t inputs, std::int64_t units)
    : input_weights(recurrent_variable(scope, "input_weights", units, {inputs, 3 * units})),
      recurrent_weights(recurrent_variable(scope, "recurrent_weights", units, {units, 3 * units})),
      bias(recurrent_variable(scope, "bias", units, {3 * units})),
      recurrent_bias(recurrent_variable(scope, "recurrent_bias", units, {3 * units})) {}

RecurrentResult Gru::operator()(const Arg& x, const RecurrentOptions& options) const {
  return gru(project(x, input_weights, bias), recurrent_weights, recurrent_bias, options);
}

}  // namespace troupe::nn
