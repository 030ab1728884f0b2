#pragma once

#include <string_view>

#include <troupe/graph.hpp>

#include "scaling.hpp"

namespace troupe::cli {

/// A network sized for a data set, with inputs for any number of its rows.
struct Classifier {
  /// `model` is "mlp" (256, 128) or "cnn" (3x3 conv 32, pool, 3x3 conv 64, pool, 128).
  /// Without `scaling`, the features are pixels from 0 to 255.
  Classifier(const Graph& graph, std::string_view model, const TensorType& row,
             std::int64_t classes, const std::optional<Scaling>& scaling = {});

  Value features;
  Value labels;
  Value logits;
};

/// The same networks, for labels that are quantities.
struct Regressor {
  Regressor(const Graph& graph, std::string_view model, const TensorType& row,
            const std::optional<Scaling>& scaling, const Scaling& label_scaling);

  Value features;
  Value labels;
  Value predictions;  ///< In the labels' own units.
  Value loss;  ///< The mean squared error of the scaled labels. Predicting their mean gives 1.
};

}  // namespace troupe::cli
