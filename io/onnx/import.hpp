#pragma once

#include "io/onnx/model.hpp"

namespace troupe::detail::onnx {

/// A model in a graph of its own, with its weights as constants. It does not refer to the `Model`.
struct ImportedModel {
  /// The model's outputs, in its own order, from the results of a run.
  std::vector<Tensor> outputs_from(std::vector<Tensor> fetched) const;

  Graph graph;
  /// One for each of the `ranks` that it was imported with, or else for each input of the model.
  /// It is null for an optional input that is not fed.
  Values inputs{};
  /// One for each output, and then the shape of each output that is `flattened`.
  Values fetches{};
  /// The outputs whose ranks only a run finds. They are fetched as vectors.
  std::vector<std::size_t> flattened{};
};

/// Imports a model to be run. `ranks` has the rank of each input, and may be empty if the model
/// declares them all. The ranks of the optional inputs may follow, with -1 for one that is not fed.
ImportedModel import_to_run(const Model& model, std::span<const int> ranks, ImportBudget& budget);

/// Imports as much of the model as it can in a time that is proportional to the model's size. This
/// throws for faults that no single node shows, such as shapes that do not fit.
void try_import(const Model& model);

}  // namespace troupe::detail::onnx
