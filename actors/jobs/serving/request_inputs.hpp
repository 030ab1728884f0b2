#pragma once

#include <memory>
#include <vector>

#include "actors/jobs/serving/model_version.hpp"

namespace troupe::detail {

/// The inputs of one request to a batcher, checked against a version of its model.
struct RequestInputs {
  /// Throws if `given` does not fit the model's inputs.
  RequestInputs(std::shared_ptr<ModelVersion> model, const NamedTensors& given);

  /// Whether the two may share a run: all their axes agree, except the batch axes and padded ones.
  bool can_join(const RequestInputs& other) const;
  /// Names this request's outputs, and removes their batch axis if the request came without it.
  NamedTensors answer_from(std::vector<Tensor> outputs) const;

  std::shared_ptr<ModelVersion> version;
  std::vector<Tensor> tensors;  ///< In the model's order. An example has been given its batch axis.
  /// Empty, or an entry for each optional input of the model, which is null unless it was given.
  std::vector<Tensor> optional_tensors;
  std::int64_t bytes = 0;
  std::int64_t rows = 1;
  std::int64_t length = 1;  ///< Along the padded axis, if there is one.
  bool is_example = false;  ///< The request came without the batch axis.
  bool runs_alone = true;
};

}  // namespace troupe::detail
