#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include <troupe/predictor.hpp>

// How requests to a batcher are checked, joined and taken apart again.
namespace troupe::detail {

/// One model that a batcher serves. After a swap, it lives until its last request is answered.
struct ModelVersion {
  /// Throws unless the model leaves `batch_axis`, if there is one, open in every input and output.
  ModelVersion(Predictor served, std::optional<int> batch_axis);

  Predictor predictor;
  bool joins_requests;  ///< A batch axis was declared.
  /// The axis along which rows are counted, and which a single example may lack. It is the batch
  /// axis if one was declared, or else the first axis if that is open in every input and output.
  std::optional<int> row_axis;
  /// Some client has sent a single example, so the next version must accept those too.
  bool has_served_example = false;
};

/// The inputs of one request, checked against a version.
struct RequestInputs {
  /// Throws if `given` does not fit the model's inputs.
  RequestInputs(std::shared_ptr<ModelVersion> model, const NamedTensors& given);

  bool can_join(const RequestInputs& other) const;
  /// This request's rows of the outputs of a joined batch, in which they start at `first_row`.
  std::vector<Tensor> rows_of(const std::vector<Tensor>& outputs, std::int64_t first_row) const;
  /// Names this request's outputs, and removes their row axis if the request came without it.
  NamedTensors answer_from(std::vector<Tensor> outputs) const;

  std::shared_ptr<ModelVersion> version;
  std::vector<Tensor> tensors;  ///< In the model's order. An example has been given its row axis.
  std::int64_t bytes = 0;
  std::int64_t rows = 1;
  bool is_example = false;  ///< The request came without the row axis.
  bool runs_alone = true;
};

/// Concatenates the requests' tensors along the row axis.
std::vector<Tensor> joined_inputs(std::span<const RequestInputs* const> requests);
/// Whether every tensor has that many rows along `axis`.
bool have_rows(std::span<const Tensor> tensors, int axis, std::int64_t rows);

}  // namespace troupe::detail
