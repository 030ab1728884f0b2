#pragma once

#include <optional>
#include <string>
#include <vector>

#include <troupe/batcher.hpp>

#include "engine/batching/axis_search.hpp"

namespace troupe::detail {

/// One model that a batcher serves, and how its requests are joined. After a swap, it lives until
/// its last request is answered. Lists are in the order of the model's ports.
struct ModelVersion {
  /// Searches the model's graph for its batch axes, unless `options` declares one. Throws if the
  /// declared axis or the padding does not fit the model.
  ModelVersion(Predictor served, const BatcherOptions& options);

  bool joins_requests() const { return !batch_axes.inputs.empty(); }
  BatchAxes describe_batch_axes() const;

  Predictor predictor;
  RowAxes batch_axes;    ///< Empty if each request runs alone.
  std::string obstacle;  ///< Why each request runs alone.
  bool is_axis_declared;
  RowAxes example_axes;  ///< The axes that a single example may lack. Empty if it may lack none.

  std::vector<int> padded_axes;  ///< -1 for an input that is not padded.
  std::vector<Scalar> fills;
  /// The shapes that answers are trimmed to. It is set if requests are joined with padding.
  std::optional<OutputShapes> output_shapes;

  /// Some client has sent a single example, so the next version must accept those too.
  bool has_served_example = false;
};

}  // namespace troupe::detail
