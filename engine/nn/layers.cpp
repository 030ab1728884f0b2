#include <troupe/nn.hpp>
#include <troupe/ops.hpp>

#include "engine/tensor/fail.hpp"

namespace troupe::nn {
namespace {

Variable filled(const Graph& scope, std::string_view name, std::int64_t length, double value,
                VariableOptions options = {}) {
  return scope.variable(name, {f32, {length}}, init::constant(value), options);
}

/// `x` in the scope of the layer that owns `variable`.
Value entering(const Variable& variable, const Arg& x) { return variable.graph().enter(x); }

Shape filter_shape(std::int64_t channels, std::int64_t filters, Size2d window,
                   const ConvOptions& options) {
  if (options.layout != Layout::channels_last) {
    detail::fail(Errc::invalid_argument,
                 "nn::Conv2d is channels-last. Transpose the images, or use conv2d");
  }
  if (options.groups < 1 || channels % options.groups != 0) {
    detail::fail(Errc::invalid_argument, "{} channels cannot be split into {} groups", channels,
                 options.groups);
  }
  return {window[0], window[1], channels / options.groups, filters};
}

}  // namespace

Dense::Dense(const Graph& scope, std::int64_t inputs, std::int64_t outputs, Initializer initializer)
    : weights(scope.variable("weights", {f32, {inputs, outputs}}, std::move(initializer))),
      bias(filled(scope, "bias", outputs, 0)) {}

Value Dense::operator()(const Arg& x) const { return matmul(entering(bias, x), weights) + bias; }

Conv2d::Conv2d(const Graph& scope, std::int64_t channels, std::int64_t filters, Size2d window,
               const ConvOptions& conv_options, Initializer initializer)
    : filter(scope.variable("filter", {f32, filter_shape(channels, filters, window, conv_options)},
                            std::move(initializer))),
      bias(filled(scope, "bias", filters, 0)),
      options(conv_options) {}

Value Conv2d::operator()(const Arg& x) const {
  return conv2d(entering(bias, x), filter, bias, options);
}

LayerNorm::LayerNorm(const Graph& scope, std::int64_t features)
    : scale(filled(scope, "scale", features, 1)), bias(filled(scope, "bias", features, 0)) {}

Value LayerNorm::operator()(const Arg& x) const {
  return layer_norm(entering(bias, x), scale, bias);
}

RmsNorm::RmsNorm(const Graph& scope, std::int64_t features, double its_epsilon)
    : scale(filled(scope, "scale", features, 1)), epsilon(its_epsilon) {}

Value RmsNorm::operator()(const Arg& x) const {
  return rms_norm(entering(scale, x), scale, {.epsilon = epsilon});
}

BatchNorm::BatchNorm(const Graph& scope, std::int64_t channels)
    : scale(filled(scope, "scale", channels, 1)),
      bias(filled(scope, "bias", channels, 0)),
      running_mean(filled(scope, "running_mean", channels, 0, {.trainable = false})),
      running_variance(filled(scope, "running_variance", channels, 1, {.trainable = false})) {}

Value BatchNorm::operator()(const Arg& x) const {
  return batch_norm(entering(bias, x), scale, bias, running_mean, running_variance).output;
}

BatchNorm::Training BatchNorm::train(const Arg& x, double momentum) const {
  const BatchNormResult result =
      batch_norm(entering(bias, x), scale, bias, running_mean, running_variance,
                 {.training = true, .momentum = momentum});
  const Value update =
      assign({{running_mean, result.running_mean}, {running_variance, result.running_variance}});
  return {result.output, update};
}

Embedding::Embedding(const Graph& scope, std::int64_t rows, std::int64_t features,
                     Initializer initializer)
    : table(scope.variable("table", {f32, {rows, features}}, std::move(initializer))) {}

Value Embedding::operator()(const Arg& indices) const {
  return gather(table, entering(table, indices));
}

}  // namespace troupe::nn
