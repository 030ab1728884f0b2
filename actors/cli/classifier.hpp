#pragma once

#include <string_view>

#include <troupe/graph.hpp>

#include "dataset.hpp"

namespace troupe::cli {

/// A network sized for a data set, with inputs for any number of its rows.
struct Classifier {
  /// `model` is "mlp" (256, 128) or "cnn" (3x3 conv 32, pool, 3x3 conv 64, pool, 128).
  Classifier(const Graph& graph, std::string_view model, const Dataset& data);

  Value features;
  Value labels;
  Value logits;
};

}  // namespace troupe::cli
