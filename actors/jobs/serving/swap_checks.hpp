#pragma once

#include <deque>

#include "actors/jobs/serving/request_inputs.hpp"

// Whether a new version of a model can serve the clients of the present one. Each check throws
// `Errc::invalid_argument` with the reason why it cannot.
namespace troupe::detail {

/// `next` must take every request that `present` takes, and declare a matching output for each
/// output of `present`.
void require_same_interface(const ModelVersion& present, const ModelVersion& next);

/// A request that was served, on which a new version is tried.
class ServedRequest {
 public:
  /// It copies the inputs, as they may be the caller's own memory.
  ServedRequest(const RequestInputs& request, const std::vector<Tensor>& outputs);

  const NamedTensors& inputs() const { return inputs_; }
  std::int64_t bytes() const { return bytes_; }
  /// `answer` must fit the outputs that `present` declares, and be finite wherever the original
  /// answer was.
  void require_usable(const ModelVersion& present, const NamedTensors& answer) const;

 private:
  NamedTensors inputs_;
  std::int64_t bytes_;
  /// Which elements were finite, for each output in which some were not.
  std::map<std::string, std::vector<bool>> finite_;
};

/// A few served requests, for a swap's trial runs. The first requests are all sampled, and after
/// them only a small share. Each new sample replaces the oldest.
class RequestSamples {
 public:
  /// If there is no memory for a copy, it keeps nothing, since the request must still be answered.
  void offer(const RequestInputs& request, const std::vector<Tensor>& outputs) noexcept;
  const std::deque<std::shared_ptr<const ServedRequest>>& all() const { return kept_; }
  void clear() noexcept;

 private:
  std::deque<std::shared_ptr<const ServedRequest>> kept_;
  std::int64_t offered_ = 0;
};

}  // namespace troupe::detail
