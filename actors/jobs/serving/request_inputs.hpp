#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include <troupe/predictor.hpp>

// How requests to a batcher are checked, joined and taken apart again.
namespace troupe::detail {

/// One model that a batcher serves. It lasts until its last request is answered.
struct Version {
  /// Throws unless the model leaves `batch_axis`, if there is one, open in every input and output.
  Version(Predictor served, std::optional<int> batch_axis);

  Predictor predictor;
  bool joins_requests;
  /// The axis along which rows are counted, and which one example may come without. It is the batch
  /// axis, or else the first, if that is open in every input and output.
  std::optional<int> row_axis;
  bool has_taken_example = false;
};

/// The inputs of one request, checked against a version.
struct Query {
  /// Throws if they do not fit.
  Query(std::shared_ptr<Version> taker, const NamedTensors& given);

  bool can_join(const Query& other) const;
  /// Its share of the outputs of a joined batch.
  std::vector<Tensor> share_of(const std::vector<Tensor>& outputs, std::int64_t first_row) const;
  /// Its own outputs, as its caller gets them.
  NamedTensors answer_from(std::vector<Tensor> outputs) const;

  std::shared_ptr<Version> version;
  std::vector<Tensor> inputs;  ///< In the model's order, with their row axis.
  std::int64_t bytes = 0;
  std::int64_t rows = 1;
  bool is_example = false;  ///< It came without the row axis.
  bool runs_alone = true;
};

std::vector<Tensor> joined_inputs(std::span<const Query* const> queries);
/// Whether every tensor has that many rows along `axis`.
bool have_rows(std::span<const Tensor> tensors, int axis, std::int64_t rows);

}  // namespace troupe::detail
