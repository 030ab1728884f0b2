#pragma once

#include <memory>
#include <span>
#include <vector>

#include <troupe/predictor.hpp>

// How requests to a batcher are checked, joined and taken apart again.
namespace troupe::detail {

/// One model that a batcher serves. It lasts until its last request is answered.
struct Version {
  explicit Version(Predictor served);

  Predictor predictor;
  bool has_rows;  ///< Whether the first axis is open in every input and output.
};

/// The inputs of one request, checked against a version.
struct Query {
  /// Throws if they do not fit.
  Query(std::shared_ptr<Version> taker, const NamedTensors& given);

  bool can_join(const Query& other) const;
  /// Its share of a batch's outputs, from `first_row` on. With a negative one, all of them.
  NamedTensors answer_from(const std::vector<Tensor>& outputs, std::int64_t first_row) const;

  std::shared_ptr<Version> version;
  std::vector<Tensor> inputs;  ///< In the model's order, with their first axis.
  std::int64_t rows = 1;
  bool is_example = false;  ///< It came without the first axis.
  bool runs_alone = false;
};

std::vector<Tensor> joined_inputs(std::span<const Query* const> queries);
/// Whether every output has that many rows.
bool have_rows(const std::vector<Tensor>& outputs, std::int64_t rows);

}  // namespace troupe::detail
