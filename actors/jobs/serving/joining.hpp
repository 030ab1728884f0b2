#pragma once

#include <span>
#include <vector>

#include "actors/jobs/serving/request_inputs.hpp"

// How the tensors of several requests become those of one run, and how its outputs are divided.
namespace troupe::detail {

/// The size of a batch, as requests are added to it.
struct BatchExtent {
  void add(const RequestInputs& request);
  /// The share of the batch's padded inputs that is padding.
  double padding_share() const;

  std::int64_t rows = 0;
  std::int64_t length = 0;  ///< The greatest length along the padded axis.
  double filled = 0;        ///< The sum of the rows' own lengths.
};

/// Concatenates the requests' tensors along the batch axes, each padded to the longest.
std::vector<Tensor> joined_inputs(std::span<const RequestInputs* const> requests);

/// Whether the outputs of a joined run can be divided among its requests. If the model was wrongly
/// declared to have a batch axis, an output may not have a position for each row.
bool can_divide(const ModelVersion& version, std::span<const Tensor> outputs, std::int64_t rows);

/// The request's part of the outputs of a joined run, in which its rows start at `first_row`,
/// without what its padding added.
std::vector<Tensor> own_outputs(const RequestInputs& request, std::span<const Tensor> outputs,
                                std::int64_t first_row);

}  // namespace troupe::detail
