#include "classifier.hpp"

#include <vector>

#include <troupe/nn.hpp>
#include <troupe/ops.hpp>

#include "options.hpp"

namespace troupe::cli {
namespace {

Value input_of_rows(const Graph& graph, std::string_view name, const TensorType& row) {
  std::vector dims(row.shape.dims().begin(), row.shape.dims().end());
  dims.insert(dims.begin(), any_dim);
  return graph.input(name, row.dtype, Shape(dims));
}

Value dense(const Graph& graph, std::string_view name, const Value& x, std::int64_t outputs) {
  return nn::Dense(graph.scope(name), x.shape()[-1], outputs)(x);
}

Value convolve_and_pool(const Graph& graph, std::string_view name, const Value& x,
                        std::int64_t filters) {
  const nn::Conv2d layer(graph.scope(name), x.shape()[-1], filters, {3, 3}, {.padding = {1, 1}});
  return max_pool2d(relu(layer(x)));
}

Value network(const Graph& graph, std::string_view model, const Value& features,
              const TensorType& row, std::int64_t outputs, const std::optional<Scaling>& scaling) {
  const Graph scale = graph.scope("scale");
  Value x = cast(scale.enter(features), f32);
  x = scaling ? (x - scale.constant(scaling->mean)) * scale.constant(scaling->factor)
              : x * (1.0 / 255);
  if (model == "cnn") {
    if (x.rank() == 3) x = unsqueeze(x, -1);
    // PyTorch's users keep the channels first.
    if (x.rank() == 4 && x.shape()[1] <= 4 && x.shape()[3] > 4) x = transpose(x, {0, 2, 3, 1});
    if (x.rank() != 4 || x.shape()[1] < 4 || x.shape()[2] < 4) {
      throw UsageError("--model cnn needs images of at least 4 by 4, but a row is " +
                       to_string(row) + ". --shape gives rows another shape");
    }
    x = flatten(convolve_and_pool(graph, "conv2", convolve_and_pool(graph, "conv1", x, 32), 64));
    x = relu(dense(graph, "dense1", x, 128));
  } else {
    x = relu(dense(graph, "dense1", flatten(x), 256));
    x = relu(dense(graph, "dense2", x, 128));
  }
  return dense(graph, "output", x, outputs);
}

}  // namespace

Classifier::Classifier(const Graph& graph, std::string_view model, const TensorType& row,
                       std::int64_t classes, const std::optional<Scaling>& scaling)
    : features(input_of_rows(graph, "features", row)),
      labels(graph.input("labels", i64, {any_dim})),
      logits(network(graph, model, features, row, classes, scaling)) {}

Regressor::Regressor(const Graph& graph, std::string_view model, const TensorType& row,
                     const std::optional<Scaling>& scaling, const Scaling& label_scaling)
    : features(input_of_rows(graph, "features", row)),
      labels(input_of_rows(graph, "labels", label_scaling.mean.type())) {
  const Value scaled = reshape(
      network(graph, model, features, row, label_scaling.mean.size(), scaling), labels.shape());
  const Graph unscale = graph.scope("unscale");
  predictions = unscale.enter(scaled) / unscale.constant(label_scaling.factor) +
                unscale.constant(label_scaling.mean);
  const Graph scope = graph.scope("loss");
  loss = mse_loss(scope.enter(scaled), (scope.enter(labels) - scope.constant(label_scaling.mean)) *
                                           scope.constant(label_scaling.factor));
}

}  // namespace troupe::cli
