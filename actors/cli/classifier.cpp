#include "classifier.hpp"

#include <vector>

#include <troupe/nn.hpp>
#include <troupe/ops.hpp>

#include "options.hpp"

namespace troupe::cli {
namespace {

Value input_like(const Graph& graph, std::string_view name, const Tensor& rows) {
  std::vector dims(rows.shape().dims().begin(), rows.shape().dims().end());
  dims[0] = any_dim;
  return graph.input(name, rows.dtype(), Shape(dims));
}

Value dense(const Graph& graph, std::string_view name, const Value& x, std::int64_t outputs) {
  return nn::Dense(graph.scope(name), x.shape()[-1], outputs)(x);
}

Value convolve_and_pool(const Graph& graph, std::string_view name, const Value& x,
                        std::int64_t filters) {
  const nn::Conv2d layer(graph.scope(name), x.shape()[-1], filters, {3, 3}, {.padding = {1, 1}});
  return max_pool2d(relu(layer(x)));
}

}  // namespace

Classifier::Classifier(const Graph& graph, std::string_view model, const Dataset& data)
    : features(input_like(graph, "features", data.train.features)),
      labels(input_like(graph, "labels", data.train.labels)) {
  Value x = cast(graph.scope("scale").enter(features), f32);
  if (features.dtype() == u8) x = x * (1.0 / 255);
  if (model == "cnn") {
    if (x.rank() == 3) x = unsqueeze(x, -1);
    if (x.rank() != 4 || x.shape()[1] < 4 || x.shape()[2] < 4) {
      throw UsageError("--model cnn needs images of at least 4 by 4, but the data is " +
                       to_string(data.train.features.type()));
    }
    x = flatten(convolve_and_pool(graph, "conv2", convolve_and_pool(graph, "conv1", x, 32), 64));
    x = relu(dense(graph, "dense1", x, 128));
  } else {
    x = relu(dense(graph, "dense1", flatten(x), 256));
    x = relu(dense(graph, "dense2", x, 128));
  }
  logits = dense(graph, "output", x, data.classes);
}

}  // namespace troupe::cli
